//! The settings that Debian's Java keeps in `/etc`, and cannot start without.

use std::path::{Path, PathBuf};

/// They are named one by one, since JMX passwords and key stores lie beside them.
const SETTINGS: &[&str] = &[
    "accessibility.properties",
    "jfr",
    "jvm-amd64.cfg",
    "jvm-arm64.cfg",
    "logging.properties",
    "net.properties",
    "psfont.properties.ja",
    "psfontj2d.properties",
    "security/blacklisted.certs",
    "security/blocked.certs",
    "security/default.policy",
    "security/java.policy",
    "security/java.security",
    "security/nss.cfg",
    "security/policy",
    "security/public_suffix_list.dat",
    "sound.properties",
    "swing.properties",
];

/// Those of each version in `etc`. One that is a link could lead anywhere, and is left out.
pub(crate) fn settings(etc: &Path) -> Vec<PathBuf> {
    let entries = etc.read_dir().into_iter().flatten().flatten();
    let versions = entries.filter(|entry| {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        name.starts_with("java-") && name.ends_with("-openjdk")
    });
    versions
        .flat_map(|version| SETTINGS.iter().map(move |name| version.path().join(name)))
        .filter(|path| path.canonicalize().is_ok_and(|real| real == *path))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_settings_are_found_without_its_secrets() {
        let folder = tempfile::tempdir().unwrap();
        let etc = folder.path().canonicalize().unwrap();
        let java = etc.join("java-17-openjdk");
        let secret = java.join("management/jmxremote.password");
        let wanted = java.join("security/java.security");
        let others = [java.join("security/keys.jks"), etc.join("x/net.properties")];
        for file in others.iter().chain([&secret, &wanted]) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink(&secret, java.join("net.properties")).unwrap();

        assert_eq!(settings(&etc), [wanted]);
    }
}
