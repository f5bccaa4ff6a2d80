use std::fmt;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_ID_CHARS;

/// A SKU or an account id: any short text without control characters, compared byte for byte.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, sqlx::Type,
)]
#[serde(try_from = "String")]
#[sqlx(transparent)]
pub struct Id(String);

crate::schema!(Id, {
    "description": "A SKU or an account id: any text without control characters.",
    "type": "string",
    "minLength": 1,
    "maxLength": MAX_ID_CHARS,
    "pattern": r"^[^\x00-\x1F\x7F-\x9F]*$",
    "examples": ["P2001"],
});

impl Id {
    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.chars().count() {
            0 => Err("the text is empty".to_owned()),
            n if n > MAX_ID_CHARS => Err(format!(
                "the text has {n} characters, and the limit is {MAX_ID_CHARS}"
            )),
            _ if text.contains(char::is_control) => {
                Err("the text holds a control character".to_owned())
            }
            _ => Ok(Self(text)),
        }
    }
}

impl std::str::FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_short_text_is_kept_as_it_is() {
        for good in ["P2001", " a/b?c'd ", "商品", &"🛒".repeat(MAX_ID_CHARS)] {
            assert_eq!(good.parse::<Id>().unwrap().as_str(), good);
        }
        for bad in [
            "",
            "a\0",
            "a\n",
            "\u{7f}",
            "\u{85}",
            &"x".repeat(MAX_ID_CHARS + 1),
        ] {
            assert!(bad.parse::<Id>().is_err(), "{bad:?}");
        }
    }
}
