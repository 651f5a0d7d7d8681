"""Debian's programs that keep a part of themselves in /etc or /var/lib. Run with -m large."""

import pytest

import cli_support

caller = cli_support.caller
pytestmark = pytest.mark.large

# By package; each script prints 42.
SCRIPTS = {
    "chromium": """
        DBUS_SESSION_BUS_ADDRESS=disabled: DBUS_SYSTEM_BUS_ADDRESS=disabled: chromium \\
            --no-sandbox --headless --disable-gpu --disable-background-networking \\
            --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom \\
            'data:text/html,<p id=a></p><script>a.innerText=6*7</script>' | grep -o 42""",
    "texlive-latex-base": r"""
        printf '%s\n' '\documentclass{article}\begin{document}a\typeout{42}\end{document}' >a.tex
        pdflatex -halt-on-error a.tex >log; test -s a.pdf; grep -x 42 log""",
    "ghc": "echo 'main = print (6 * 7)' >a.hs; ghc -v0 a.hs; ./a",
    "ocaml-findlib": """
        echo 'print_endline (Str.first_chars "421" 2)' >a.ml
        ocamlfind ocamlopt -package str -linkpkg a.ml -o a; ./a""",
    "mono-mcs": """
        echo 'class A { static void Main() { System.IO.Directory.CreateDirectory("d");
            System.Net.WebRequest.Create("http://localhost/");
            System.Console.WriteLine(6 * 7); } }' >a.cs
        mcs a.cs; mono a.exe""",
    "emacs-nox": """emacs --batch --eval '(princ (format "%d\\n" (* 6 7)))'""",
}


@pytest.mark.parametrize("package", SCRIPTS)
def test_a_packaged_program_finds_its_data(caller, package):
    done = caller.run("sh", "-ec", SCRIPTS[package])
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr


def test_monos_other_settings_stay_outside(caller):
    for path in "/etc/mono/4.5/web.config", "/etc/mono/registry":
        assert caller.run("test", "-e", path).returncode == 1
        assert caller.run("--read", path, "test", "-e", path).returncode == 0
