//! `dormouse build`.

use anyhow::Result;

use super::options::AppOptions;
use super::output::print_line;

pub async fn build_app(options: &AppOptions) -> Result<()> {
    for (component, _) in options.compile_app().await?.classes {
        print_line(component.path.as_os_str().as_encoded_bytes())?;
    }
    Ok(())
}
