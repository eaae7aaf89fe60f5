//! Cryptographically secure random names and tokens.

/// Returns `BYTES` random bytes from the operating system, encoded as hexadecimal.
pub fn generate_hex<const BYTES: usize>() -> Result<String, getrandom::Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}
