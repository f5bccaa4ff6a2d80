//! What an account holds.

use std::{
    fmt,
    ops::{AddAssign, SubAssign},
};

use schemas::Money;
use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo, PgValueRef},
};

/// An exact sum of [`Money`], in hundredths. Every value of a `numeric(38, 2)` fits, which those of
/// the usual decimal types do not. It travels as text with two decimals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Balance(i128);

impl From<Money> for Balance {
    fn from(amount: Money) -> Self {
        Self(amount.cents().into())
    }
}

impl AddAssign<Money> for Balance {
    fn add_assign(&mut self, amount: Money) {
        self.0 += Self::from(amount).0;
    }
}

impl SubAssign<Money> for Balance {
    fn sub_assign(&mut self, amount: Money) {
        self.0 -= Self::from(amount).0;
    }
}

impl fmt::Display for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, cents) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}.{:02}", cents / 100, cents % 100)
    }
}

impl Type<Postgres> for Balance {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Balance {
    fn encode_by_ref(&self, to: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        <String as Encode<Postgres>>::encode(self.to_string(), to)
    }
}

impl Decode<'_, Postgres> for Balance {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        match value.as_str()?.split_once('.') {
            Some((whole, decimals)) if decimals.len() == 2 => {
                Ok(Self([whole, decimals].concat().parse()?))
            }
            _ => Err("a balance has two decimals".into()),
        }
    }
}
