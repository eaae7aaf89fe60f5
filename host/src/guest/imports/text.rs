//! The `text` interface, for operations that are slow in an interpreted guest.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker};

use crate::guest::bindings::dormouse::class::text;
use crate::guest::store::StoreData;

struct TextView;

impl HasData for TextView {
    type Data<'a> = Self;
}

pub fn add_to_linker(linker: &mut Linker<StoreData>) -> Result<()> {
    text::add_to_linker::<_, TextView>(linker, |_| TextView)
}

impl text::Host for TextView {
    fn encode(&mut self, text: String) -> Result<Vec<u8>> {
        Ok(text.into_bytes())
    }

    fn decode(&mut self, bytes: Vec<u8>, is_strict: bool) -> Result<Option<String>> {
        Ok(match String::from_utf8(bytes) {
            Ok(text) => Some(text),
            Err(_) if is_strict => None,
            Err(error) => Some(String::from_utf8_lossy(error.as_bytes()).into_owned()),
        })
    }

    fn json_depth(&mut self, json: String) -> Result<u32> {
        let mut depth = 0_u32;
        let mut max_depth = 0;
        let mut is_in_string = false;
        let mut bytes = json.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                // Skips the escaped character, which may be a quote.
                b'\\' if is_in_string => _ = bytes.next(),
                b'[' | b'{' if !is_in_string => {
                    depth += 1;
                    max_depth = max_depth.max(depth);
                }
                b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(max_depth)
    }
}
