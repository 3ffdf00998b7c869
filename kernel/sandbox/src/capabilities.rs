//! Gives up the powers of root, and of a new user namespace.

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

pub(crate) fn drop_capabilities(overrides_modes: bool, may_regain: bool) -> rustix::io::Result<()> {
    let held = capabilities(None)?;
    let mut kept = CapabilitySet::empty();
    if overrides_modes {
        kept = held.effective & CapabilitySet::DAC_OVERRIDE;
    }
    let sets = CapabilitySets {
        effective: kept,
        permitted: if may_regain { held.permitted } else { kept },
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)
}
