"""What a person sees of a run, in a log and on a terminal."""

import fcntl
import os
import re
import struct
import termios
from pathlib import Path

import pytest
from PIL import Image
from support.runs import LINGER, fence, until_file

PICTURE = "from PIL import Image\ndisplay(Image.new('RGB', (3, 2)))"
HOSTILE = r"print('\x1b]0;title\x07 \x1b[2J \x9b2J'); raise ValueError('\x1b[2J')"


@pytest.fixture
def on_terminal(runs):
    """Starts a run whose controlling terminal is a new pseudo-terminal."""
    screens = []

    def start(content, **env):
        screen, terminal = os.openpty()
        screens.append(screen)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 40, 0, 0))
        with open(terminal, "wb"):
            return runs.start(
                content,
                reader=screen,
                **dict.fromkeys(["stdin", "stdout", "stderr"], terminal),
                env={"TERM": "xterm", "NO_COLOR": "", **env},
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )

    yield start
    for screen in screens:
        os.close(screen)


def steady(text):
    text = re.sub(r"(in|after) [\d.]+ m?s", r"\1 TIME", text)
    return re.sub(r"([Cc]ell) \w+( detached|>)", r"\1 ID\2", text)


def left_on_screen(run):
    lines = [line.rpartition("\r\x1b[2K")[2] for line in run.stdout.split("\r\n")]
    return steady(re.sub(r"\x1b\[\d+m", "", "\n".join(lines)))


def test_a_log_has_bare_output_under_the_name_of_each_cell(runs):
    run = runs.text(
        fence("print('a', end=''); display({'b': 1}); 2")
        + "## Slow\n\n"
        + fence("print('c'); 3", "py timeout=0")
        + fence("raise ValueError('d')", "py summary='Goes wrong'")
        + fence("4")
    )
    assert run.stderr == "cellkeep: The cell at cells.md:11 failed: ValueError: d\n"
    expected = """\
▶ cells.md:1  py
a
{
  "b": 1
}
2
✓ completed in TIME

▶ Slow  py · cells.md:7
↪ Cell ID detached, and goes on in the background.

▷ In the background: Slow  py · cells.md:7
c

◆ Notice: Slow  py · cells.md:7
3
✓ completed in TIME

▶ Goes wrong  py · cells.md:11
Traceback (most recent call last):
  File "<cell ID>", line 12, in <module>
    raise ValueError('d')
ValueError: d
✗ failed after TIME

✗ Failed in TIME: 2 completed, 1 failed, 1 not finished
"""
    assert steady(run.stdout) == expected


def test_a_terminal_shows_progress_and_keeps_none_of_it(on_terminal, workspace):
    code = "phase('fitting')\n" + until_file("go") + r"print('10%\r100%\r\ndone')"
    run = on_terminal(fence(code)).until(" s: fitting")
    assert "cells.md:1 running for" in run.stdout
    (workspace / "go").touch()
    assert run.finish().code == 0
    assert "\x1b[32m✓" in run.stdout
    assert left_on_screen(run) == (
        "▶ cells.md:1  py\n│ 100%\n│ done\n✓ completed in TIME\n\n✓ Passed in TIME: 1 completed\n"
    )


def test_advice_is_broken_between_words_to_fit_the_terminal(on_terminal):
    screen = left_on_screen(on_terminal(fence(LINGER, "py timeout=0.1")).finish())
    assert (
        "\n  To allow it longer, give the cell\n  timeout=SECONDS or the run --timeout\n" in screen
    )


def test_no_color_and_a_dumb_terminal_are_honoured(on_terminal):
    assert not re.search(r"\x1b\[\d+m", on_terminal(fence("1"), NO_COLOR="1").finish().stdout)
    assert "\x1b" not in on_terminal(fence("1"), TERM="dumb").finish().stdout


def test_control_c_at_a_terminal_cancels_the_cell(on_terminal):
    run = on_terminal(fence(f"print('started'); {LINGER}")).until("started")
    os.write(run.reader, b"\x03")
    assert run.finish().code == 130
    assert "■ cancelled after TIME" in left_on_screen(run)


def test_no_text_of_a_file_or_cell_controls_the_terminal(on_terminal):
    run = on_terminal("# A \x1b[2J heading\n\n" + fence(HOSTILE)).finish()
    assert r"\x1b]0;title\x07" in run.stdout
    assert not re.search("\x1b]|\x1b\\[2J|\x07|\x9b", run.stdout)


def test_images_are_saved_in_a_temporary_folder_that_is_named(runs, tmp_path):
    run = runs.text(fence(PICTURE), env={"TMPDIR": str(tmp_path)})
    path = Path(re.search("Saved image/png to (.*)", run.stdout)[1])
    assert path.parent.parent == tmp_path
    with Image.open(path) as image:
        assert image.size == (3, 2)


def test_an_image_replaces_no_file_and_follows_no_link(runs, workspace, tmp_path):
    (workspace / "plots").mkdir()
    (workspace / "plots/cells-md-1-1.png").symlink_to(tmp_path / "outside")
    run = runs.json(fence(PICTURE), "--images", "plots")
    assert [event["path"] for event in run.events.of("image_saved")] == ["plots/cells-md-1-2.png"]
    assert (workspace / "plots/cells-md-1-2.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "outside").exists()


def test_an_image_that_cannot_be_saved_fails_the_run(runs):
    run = runs.text(fence(f"import os; os.rmdir('plots')\n{PICTURE}"), "--images", "plots")
    assert run.code == 1
    assert "Cannot save the image/png of cells.md:1" in run.stderr


def test_a_log_gets_a_progress_bars_last_frame_and_a_tables_text(runs):
    bar = "for n in range(50): print(f'\\r\\033[K{n}%', end='')\nprint(); print('end\\r', end='')"
    table = "import pandas; display(pandas.DataFrame([7]))"
    shown = runs.text(fence(bar) + fence(table)).stdout
    assert "\n49%\nend\n" in shown and "48%" not in shown
    assert "\n0  7\n" in shown and "Saved" not in shown
