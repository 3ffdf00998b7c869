//! The hashes of `node:crypto`. The kernel gathers the data, so no hash is ever under way here.

use sha2::Digest;

/// No tick reaches this, so a stop is looked for this often.
const STEP_BYTES: usize = 1 << 16;

/// `None` for an unknown algorithm, or once the cell is stopped.
pub(super) fn digest(
    algorithm: &str,
    data: &[u8],
    is_stopped: &dyn Fn() -> bool,
) -> Option<Vec<u8>> {
    let digest = match algorithm {
        "md5" => digest_by::<md5::Md5>,
        "sha1" => digest_by::<sha1::Sha1>,
        "sha224" => digest_by::<sha2::Sha224>,
        "sha256" => digest_by::<sha2::Sha256>,
        "sha384" => digest_by::<sha2::Sha384>,
        "sha512" => digest_by::<sha2::Sha512>,
        _ => return None,
    };
    digest(data, is_stopped)
}

fn digest_by<H: Digest>(data: &[u8], is_stopped: &dyn Fn() -> bool) -> Option<Vec<u8>> {
    let mut hash = H::new();
    for (index, step) in data.chunks(STEP_BYTES).enumerate() {
        if index > 0 && is_stopped() {
            return None;
        }
        hash.update(step);
    }
    Some(hash.finalize().to_vec())
}
