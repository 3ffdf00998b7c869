"""The text beside a display's markup, and displays that are updated."""

import pytest

PAGE = "class Page:\n    def _repr_html_(self): return '<p>'\n"


def displays(manager, code):
    cell = manager.py(code)
    assert cell["state"] == "completed", cell
    return cell["displays"]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("import pandas; display(pandas.DataFrame({'a': [1]}))", "   a\n0  1"),
        ("import pandas; pandas.DataFrame({'a': [1]}).style", None),
        ("import sklearn.svm; sklearn.svm.SVC(C=2)", "SVC(C=2)"),
        ("from IPython.display import HTML; HTML('<p>')", None),
        ("import plotly.graph_objects as go; go.Figure()", None),
        (f"{PAGE}Page()", None),
        (f"{PAGE}    def __repr__(self): return '<Page of 3 rows>'\nPage()", "<Page of 3 rows>"),
        (f"{PAGE}    def __repr__(self): raise OSError\ndisplay(Page())", None),
        ("display({'text/html': '<p>', 'text/plain': 'é\\ud800'}, raw=True)", "é\\ud800"),
        ("display('<p>', mime_type='text/html')", None),
    ],
)
def test_markup_comes_with_the_objects_text_if_that_says_something(manager, code, text):
    (shown,) = displays(manager, code)
    assert (shown["mimeType"], shown.get("text")) == ("text/html", text)


def test_the_text_is_bounded_and_comes_only_with_markup(manager):
    html, markdown = displays(
        manager,
        "for form in 'html', 'markdown':\n"
        "    display({f'text/{form}': 'a', 'text/plain': 'é' * 10**6}, raw=True)",
    )
    assert 60_000 < len(html["text"].encode()) <= 64 * 1024
    assert markdown == {"mimeType": "text/markdown", "data": "a"}


def test_a_form_that_fails_gives_way_to_the_next(manager):
    cell = manager.py(f"{PAGE}    def _repr_png_(self): raise OSError('no dot')\ndisplay(Page())")
    assert cell["displays"] == [{"mimeType": "text/html", "data": "<p>"}]
    assert cell["output"] == "[no rich display: OSError: no dot]\n"


def test_showing_a_plotly_figure_gives_its_html(manager):
    shown = displays(
        manager,
        "import plotly.express as px, plotly.io as io\nfig = px.bar(y=[1], title='Sales')\n"
        "fig.show(); fig.show('notebook', config={'staticPlot': True}); io.show(fig.to_dict())",
    )
    assert [(it["mimeType"], "Sales" in it["data"]) for it in shown] == [("text/html", True)] * 3
    assert ["staticPlot" in it["data"] for it in shown] == [False, True, False]


def test_updates_in_a_row_are_one_display_and_none_is_lost(manager):
    code = "bar = display(0, display_id=True)\nbar.update(1); display('other')\n"
    shown = displays(manager, code + "for n in range(500): bar.update(n)")
    assert [it["data"] for it in shown] == [1, "other", 499]
    assert [it["data"] for it in displays(manager, "bar.update('later')")] == ["later"]


def test_a_stopped_cell_keeps_its_last_update(manager):
    code = "display(0, display_id=True).update(1); print('updated')\nwhile True: pass"
    cell = manager.py(code, timeout=0)
    manager.until_output(cell, "updated")
    assert [it["data"] for it in manager.call("stop", cellId=cell["runId"])["displays"]] == [1]
