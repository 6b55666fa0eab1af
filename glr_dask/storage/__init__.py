"""What is kept on disk: models, statistics, the store and predictions. Every write is atomic."""
