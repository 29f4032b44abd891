"""The `app` command."""

import secrets
import threading
from pathlib import Path

import click


@click.command()
@click.argument("file", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free port.")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="matcher-app",
    help="Where uploaded files and decisions are kept. [matcher-app]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def app(file: tuple[Path, ...], port: int, directory: Path, no_browser: bool) -> None:
    """Do the whole job in a browser on this computer: add files, review the result, and download it."""
    from matcher.runtime.resources import import_optional

    for module_name in ("starlette", "uvicorn"):
        import_optional(module_name, "serve")
    import webbrowser

    from matcher.cli.app.server import build_app
    from matcher.cli.app.session import Session
    from matcher.cli.http_server import format_url, open_socket, run_server

    token = secrets.token_urlsafe()
    with open_socket("127.0.0.1", port, token) as listener:
        session = Session(directory.expanduser(), file)
        url = f"{format_url(listener)}{token}/"
        click.echo(f"The app is at {url} until Ctrl+C.")
        if not no_browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        run_server(build_app(session, token), listener)
