from types import SimpleNamespace

from airflow.cli.cli_parser import get_parser


def incremental(capfd, *arguments):
    """Run `airflow incremental` in this process, through Airflow's own parser."""
    args, code = get_parser().parse_args(["incremental", *arguments]), 0
    capfd.readouterr()
    try:
        args.func(args)
    except SystemExit as stop:
        code = stop.code
    out, err = capfd.readouterr()
    return SimpleNamespace(out=out, err=err, code=code)
