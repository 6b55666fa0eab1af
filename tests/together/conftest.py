from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """How many cases had each outcome."""
    reports = [each for kind in ("passed", "skipped") for each in terminalreporter.getreports(kind)]
    properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
    outcomes = Counter(value for name, value in properties if name == "outcome")
    for outcome, count in outcomes.most_common():
        terminalreporter.line(f"{count:6} {outcome}")
