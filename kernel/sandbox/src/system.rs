//! The parts of the host that every cell may read.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::paths::{Route, within};
use crate::{Reach, java};

const FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/gnu/store",
    "/var/cache/fontconfig",
    "/sys/devices/system/cpu",
];

/// Named one by one: a cell run by root owns all of `/etc`, password hashes and private keys too.
const IN_ETC: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "gai.conf",
    "gitattributes",
    "gitconfig",
    "group",
    "host.conf",
    "hosts",
    "ld.so.cache",
    "locale.alias",
    "localtime",
    "magic",
    "matplotlibrc",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "resolv.conf",
    "services",
    "ssl/ca-bundle.pem",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
    "timezone",
];

/// Python's `mimetypes` fails on any of these that it can see but not read.
const MIME_TABLES: &[&str] = &[
    "apache/mime.types",
    "apache2/mime.types",
    "httpd/conf/mime.types",
    "httpd/mime.types",
];

pub(crate) const DEVICES: &[&str] = &[
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
];

/// Writable by every cell. Only under `strict` is it the kernel's own.
pub(crate) const SHARED_MEMORY: &str = "/dev/shm";

/// What libraries and tools size their work by, for a kernel that shares `/proc` and `/sys` with the
/// host. Some fail on a file that they can see but not read.
pub(crate) const MACHINE_FACTS: &[&str] = &[
    "/proc/cgroups",
    "/proc/cpuinfo",
    "/proc/devices",
    "/proc/diskstats",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/partitions",
    "/proc/pressure",
    "/proc/stat",
    "/proc/swaps",
    "/proc/sys/crypto",
    "/proc/sys/fs",
    "/proc/sys/kernel",
    "/proc/sys/net/core",
    "/proc/sys/vm",
    "/proc/tty/drivers",
    "/proc/uptime",
    "/proc/version",
    "/proc/vmstat",
    "/proc/zoneinfo",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
];

pub(crate) static SYSTEM: LazyLock<Reach> = LazyLock::new(|| {
    let mut system = Reach::default();
    let in_etc = IN_ETC.iter().chain(MIME_TABLES);
    let in_etc = in_etc.map(|name| Path::new("/etc").join(name));
    let in_etc = in_etc.chain(java::settings(Path::new("/etc")));
    for path in FOLDERS.iter().map(PathBuf::from).chain(in_etc) {
        if let Ok(route) = Route::follow(&path)
            && route.real.exists()
        {
            system.links.extend(route.links);
            if !within(&route.real, &system.readable) {
                system.readable.push(route.real);
            }
        }
    }
    system.shown.push("/etc".into());
    system
});

/// Whether every cell may read `real`.
pub fn is_system(real: &Path) -> bool {
    within(real, &SYSTEM.readable)
}
