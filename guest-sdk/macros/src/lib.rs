//! The `#[class]` attribute. Use it through `dormouse-sdk`, where it is documented.

mod expand;
mod model;
mod stub;

use proc_macro::TokenStream;
use quote::quote;

#[allow(missing_docs, reason = "documented where dormouse-sdk re-exports it")]
#[proc_macro_attribute]
pub fn class(options: TokenStream, input: TokenStream) -> TokenStream {
    let mut impl_block = syn::parse_macro_input!(input as syn::ItemImpl);
    let generated_code = match model::Class::parse(options.into(), &mut impl_block) {
        Ok(class) => expand::expand_class(&class),
        Err(error) => error.into_compile_error(),
    };
    // Emitting `impl_block` after a parse error avoids follow-up errors about missing methods.
    quote!(#impl_block #generated_code).into()
}
