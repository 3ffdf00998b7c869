"""Prints where the user's pip installs from, as the JSON of `Sources`. It takes their venv."""

import contextlib
import glob
import importlib
import json
import netrc
import os
import sys
import sysconfig

bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
for folder in filter(None, [sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled]):
    sys.path += glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))

# `pip config` tells neither the defaults nor which of several settings wins.
commands = importlib.import_module("pip._internal.commands")
# pip looks for a venv's pip.conf here. None of the venv's code runs.
sys.prefix = sys.argv[1] or sys.prefix
options, _ = commands.create_command("install").parse_args([])

logins = {}
with contextlib.suppress(OSError, netrc.NetrcParseError):
    hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
    logins = {host: [user, password or ""] for host, (user, _, password) in hosts.items()}

indexes = [] if options.no_index else [options.index_url, *options.extra_index_urls]
bundles = [options.cert, os.environ.get("REQUESTS_CA_BUNDLE"), os.environ.get("CURL_CA_BUNDLE")]
sources = {
    "indexes": [{"url": url} for url in indexes]
    + [{"url": url, "flat": True} for url in options.find_links],
    "logins": logins,
    "proxy": options.proxy or None,
    "authorityFile": next(filter(None, bundles), None),
    "identityFile": options.client_cert,
    "uncheckedHosts": options.trusted_hosts,
}
print(json.dumps(sources))
