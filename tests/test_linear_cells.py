"""Ten times the input costs a cell about ten times the work, counted in calls."""

from support.python_kernel import value

COUNT_CALLS = """
import sys
calls = 0
def count(frame, event, argument):
    global calls
    calls += frame.f_code.co_name == 'class_bodies'
    return count
sys.settrace(count)
"""


def test_the_classes_of_a_cell_are_found_in_one_pass(manager):
    def steps(classes):
        code = "".join(f"class C{number}: pass\n" for number in range(classes))
        value(manager, code + COUNT_CALLS, reset=True)
        return int(value(manager, "sys.settrace(None); calls"))

    assert 0 < steps(300) <= 11 * steps(30)
    assert value(manager, "import inspect; inspect.getsource(C7)") == repr("class C7: pass\n")


def test_appending_to_search_params_encodes_each_pair_once(manager):
    code = """
    const url = new URL('http://a/?first=1#end');
    const replace = String.prototype.replace;
    let calls = 0;
    String.prototype.replace = function (...rest) { calls++; return replace.apply(this, rest) };
    for (let i = 0; i < 500; i++) url.searchParams.append('k', url.searchParams.size);
    const { href } = url;
    String.prototype.replace = replace;
    console.log(calls, href.endsWith('&k=499&k=500#end'))
    """
    calls, is_whole = manager.js(code)["output"].split()
    assert (500 < int(calls) < 1500, is_whole) == (True, "true")


def test_a_url_and_its_search_params_agree_however_they_are_read(manager):
    code = """
    function changed() {
      const u = new URL('http://a/?a=1');
      u.searchParams.append('b', 2);
      return u;
    }
    const reads = [u => u.href, u => `${u}`, u => u.toJSON(), u => 'http://a/' + u.search,
      u => new URL(u).href, u => new URL('', u).href,
      u => { try { u.href = 'bad' } catch { return u.href } }];
    console.log(...new Set(reads.map(read => read(changed()))));
    for (const [name, text] of [['search', 'c=3'], ['href', 'http://b/?c=3'], ['hash', 'h']]) {
      const u = changed();
      u[name] = text;
      console.log(`${u.searchParams}`, u.href);
    }
    """
    assert manager.js(code)["output"].splitlines() == [
        "http://a/?a=1&b=2",
        "c=3 http://a/?c=3",
        "c=3 http://b/?c=3",
        "a=1&b=2 http://a/?a=1&b=2#h",
    ]
