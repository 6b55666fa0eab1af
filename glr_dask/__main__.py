from glr_dask.cli import main

main(prog_name="glr-dask")
