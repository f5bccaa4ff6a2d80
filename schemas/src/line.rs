use std::{fmt, ops::Deref};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Id,
    limits::{MAX_LINES, MAX_QUANTITY},
};

/// A number of items, from 1 to [`MAX_QUANTITY`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity(u32);

crate::schema!(Quantity, {
    "description": "A number of items.",
    "type": "integer",
    "minimum": 1,
    "maximum": MAX_QUANTITY,
});

impl Quantity {
    /// So many, unless that is out of range.
    pub fn new(count: i64) -> Option<Self> {
        u32::try_from(count)
            .ok()
            .filter(|count| (1..=MAX_QUANTITY).contains(count))
            .map(Self)
    }

    /// The number, in the type that stock is counted in.
    pub fn get(self) -> i64 {
        self.0.into()
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Count;

        impl de::Visitor<'_> for Count {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(
                    f,
                    "a whole number, without quotes, from 1 to the limit of {MAX_QUANTITY}"
                )
            }

            fn visit_i64<E: de::Error>(self, count: i64) -> Result<Quantity, E> {
                let refuse = || E::invalid_value(de::Unexpected::Signed(count), &self);
                Quantity::new(count).ok_or_else(refuse)
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Quantity, E> {
                let refuse = || E::invalid_value(de::Unexpected::Unsigned(count), &self);
                count
                    .try_into()
                    .ok()
                    .and_then(Quantity::new)
                    .ok_or_else(refuse)
            }

            // JSON Schema counts 2.0 as an integer, and some languages write it so.
            fn visit_f64<E: de::Error>(self, count: f64) -> Result<Quantity, E> {
                let refuse = || E::invalid_value(de::Unexpected::Float(count), &self);
                Quantity::new(count as i64)
                    .filter(|_| count.fract() == 0.0)
                    .ok_or_else(refuse)
            }
        }

        from.deserialize_u32(Count)
    }
}

/// One line of an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, utoipa::ToSchema)]
pub struct Line {
    /// What is ordered. Several lines can name the same SKU.
    pub sku: Id,
    /// How many.
    pub quantity: Quantity,
}

/// The lines of an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Line>")]
#[schemars(extend("minItems" = 1, "maxItems" = MAX_LINES))]
pub struct Lines(Vec<Line>);

impl Lines {
    /// The SKU of each line.
    pub fn skus(&self) -> impl Iterator<Item = &Id> {
        self.iter().map(|line| &line.sku)
    }
}

impl TryFrom<Vec<Line>> for Lines {
    type Error = String;

    fn try_from(lines: Vec<Line>) -> Result<Self, String> {
        match lines.len() {
            0 => Err("an order needs at least one line".to_owned()),
            1..=MAX_LINES => Ok(Self(lines)),
            n => Err(format!(
                "the order has {n} lines, and the limit is {MAX_LINES}"
            )),
        }
    }
}

impl Deref for Lines {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_str, from_value, json};

    use super::*;

    #[test]
    fn a_quantity_is_a_whole_number_in_range() {
        for (json, count) in [
            ("1", 1),
            ("2.0", 2),
            ("1e2", 100),
            ("1000000000", 1_000_000_000),
        ] {
            assert_eq!(from_str::<Quantity>(json).unwrap().get(), count);
        }
        for bad in [
            "0",
            "-1",
            "1.5",
            "1000000001",
            "4294967297",
            "18446744073709551615",
            "1e30",
            "\"2\"",
        ] {
            let error = from_str::<Quantity>(bad).unwrap_err().to_string();
            assert!(error.contains("limit of 1000000000"), "{bad}: {error}");
        }
    }

    #[test]
    fn an_order_has_at_least_one_line_and_at_most_the_limit() {
        let lines = |n| from_value::<Lines>(json!(vec![json!({ "sku": "A", "quantity": 1 }); n]));
        assert_eq!(
            [0, 1, MAX_LINES, MAX_LINES + 1].map(|n| lines(n).is_ok()),
            [false, true, true, false]
        );
    }
}
