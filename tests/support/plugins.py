"""Install throwaway plugins the way pip would: a module and its entry point."""

import textwrap
import uuid


def install_plugin(folder, monkeypatch, name, source):
    module = f"plugin_{uuid.uuid4().hex}"
    info = folder / module / f"{module}-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[qcore.backends]\n{name} = {module}\n")
    (info.parent / f"{module}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(info.parent)
    return module
