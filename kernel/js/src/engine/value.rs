//! JavaScript values, as the engine hands them over.

/// A `JSValue`: a tag in the high half, and an integer or an address in the low half.
///
/// The engine counts references. What a method of `Js` returns, its caller must free.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub u64);

impl Value {
    pub const UNDEFINED: Self = Self(3 << 32);
    pub const EXCEPTION: Self = Self(6 << 32);

    pub fn int(number: i32) -> Self {
        Self(u64::from(number as u32))
    }

    pub fn bool(truth: bool) -> Self {
        Self(1 << 32 | u64::from(truth))
    }

    pub fn as_int(self) -> Option<i32> {
        (self.tag() == 0).then_some(self.0 as i32)
    }

    pub fn object_address(self) -> Option<u32> {
        (self.tag() == -1).then_some(self.address())
    }

    pub fn address(self) -> u32 {
        self.0 as u32
    }

    pub(super) fn tag(self) -> i32 {
        (self.0 >> 32) as i32
    }

    pub(super) fn is_counted(self) -> bool {
        (-9..0).contains(&self.tag())
    }

    pub(super) fn is_string(self) -> bool {
        matches!(self.tag(), -7 | -6)
    }
}

/// What JavaScript returned, or what it threw.
pub(crate) type Completion = std::result::Result<Value, Value>;
