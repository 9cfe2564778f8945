"""Install a wheel and a git URL outside the checkout, and run the demo from each.

``python -m validation.installation python3.11 python3.13`` takes the interpreters to try.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.check_output(command, cwd=folder, text=True)


def check(python: str, wheel: Path, folder: Path) -> None:
    run(folder, python, "-m", "venv", "--clear", "environment")
    pip, command = (folder / "environment" / "bin" / name for name in ("pip", "rareevent"))
    version = run(folder, python, "--version").strip()
    # Older pips refuse a git URL that names no host.
    urls = {"wheel": wheel.as_uri(), "git": f"git+file://localhost{CHECKOUT.as_posix()}"}
    for extra in ("", "[lm]"):
        for name, url in urls.items():
            pinned = CHECKOUT / "constraints.txt"
            run(folder, pip, "install", "-q", "-c", pinned, f"rareevent{extra} @ {url}")
            answered = "Entropy:" in run(folder, command, "demo")
            if answered != bool(extra):
                sys.exit(f"{version}, {name}{extra}: the demo's language questions went wrong")
            print(f"| {version} | {name} | {extra or 'none'} | ran |", flush=True)
            run(folder, pip, "uninstall", "-qy", "rareevent")


def main() -> None:
    print("| Python | Source | Extra | Demo |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(folder, sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", CHECKOUT)
        [wheel] = folder.glob("*.whl")
        for python in sys.argv[1:] or [sys.executable]:
            check(python, wheel, folder)


if __name__ == "__main__":
    main()
