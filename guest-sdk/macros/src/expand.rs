//! Generates a class's dispatcher, and the component exports if the build selects that class.

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, Type, TypeSlice, parse_quote};

use crate::model::{Class, Function, Handler};
use crate::stub;

/// `dormouse build` compiles the app once per class, with the class name in this environment
/// variable.
const SELECTED_CLASS_VARIABLE: &str = "DORMOUSE_CLASS";

pub fn expand_class(class: &Class) -> TokenStream {
    let Class { name, ty, .. } = class;
    let docs = concat_docs(&class.docs);
    let handler_names = class.handlers.iter().map(|handler| handler.kind.name);
    let method_descriptions = class.methods.iter().map(expand_method_description);
    let with_migrations = class
        .migrations_constant
        .as_ref()
        .map(|constant| quote_spanned!(constant.span()=> .with_migrations(Self::#constant)));
    let constructor_body = expand_constructor(class);
    let entry_points = class.methods.iter().map(expand_entry_point);
    let handlers = class.handlers.iter().map(expand_handler);
    let stub_types = stub::expand_stub_types(class);
    let stub_constructors = stub::expand_stub_constructors(class);
    let exports = expand_exports(class);
    quote! {
        #[allow(unused_imports, unused_variables, unreachable_code)]
        const _: () = {
            use ::dormouse_sdk::runtime as __sdk;
            use __sdk::PlainMethodOutput as _;

            impl __sdk::Class for #ty {
                const NAME: &str = #name;

                fn describe() -> __sdk::Description {
                    let __methods = ::std::vec![#(#method_descriptions),*];
                    __sdk::Description::new(#name, #docs, &[#(#handler_names),*], __methods)
                        #with_migrations
                }

                fn construct(__reply: __sdk::Reply) {
                    #constructor_body
                }

                fn call_method(
                    __this: ::dormouse_sdk::Handle<Self>,
                    __method_index: usize,
                    __json: &[u8],
                    __reply: __sdk::Reply,
                ) -> ::std::result::Result<(), ::std::string::String> {
                    let __entry_points: &[__sdk::MethodEntryPoint<Self>] = &[#(#entry_points),*];
                    __entry_points[__method_index](__this, __json, __reply)
                }

                #(#handlers)*

                #stub_constructors
            }

            #stub_types

            #exports
        };
    }
}

fn expand_exports(Class { name, ty, .. }: &Class) -> TokenStream {
    let section_entry = format!("{name}\n");
    let entry_length = section_entry.len();
    let entry_literal = Literal::byte_string(section_entry.as_bytes());
    let is_selected = std::env::var(SELECTED_CLASS_VARIABLE).is_ok_and(|value| value == *name);
    let component_export = is_selected.then(|| {
        quote! {
            type __Component = __sdk::Component<#ty>;
            __sdk::bindings::export!(__Component with_types_in __sdk::bindings);
        }
    });
    quote! {
        // Suppresses the dead code lint for a class in a private module that is not selected.
        let _ = <#ty as __sdk::Class>::construct;

        // Makes Cargo recompile the crate when the environment variable changes.
        const _: ::std::option::Option<&str> = ::std::option_env!(#SELECTED_CLASS_VARIABLE);

        // The build lists this section's entries when the manifest names an unknown class.
        #[cfg(target_family = "wasm")]
        #[unsafe(link_section = "dormouse-classes")]
        static __CLASS: [u8; #entry_length] = *#entry_literal;

        #component_export
    }
}

fn expand_constructor(class: &Class) -> TokenStream {
    let Some(constructor) = &class.constructor else {
        let object =
            quote_spanned!(class.ty.span()=> <Self as __sdk::DefaultConstructor>::create_default());
        return quote!(__sdk::ConstructorOutput::<Self>::finish_construction(#object, __reply););
    };
    let Function { ident, output, .. } = constructor;
    let finish_construction = quote_spanned! {output.span()=>
        <#output as __sdk::ConstructorOutput<Self>>::finish_construction
    };
    if constructor.is_async {
        quote! {
            __sdk::spawn(async move {
                #finish_construction(::dormouse_sdk::exclusive(Self::#ident).await, __reply);
            });
        }
    } else {
        quote!(#finish_construction(Self::#ident(), __reply);)
    }
}

fn expand_method_description(method: &Function) -> TokenStream {
    let Function { cfgs, output, .. } = method;
    let method_name = method.name();
    let docs = concat_docs(&method.docs);
    let parameters = method.parameters.iter().map(|parameter| {
        let name = &parameter.name;
        let owned_type = to_owned_type(&parameter.ty);
        quote_spanned!(parameter.ty.span()=> __sdk::Parameter::new::<#owned_type>(#name))
    });
    let description = quote_spanned! {output.span()=>
        __sdk::MethodOutput::<#output>::describe_method(#method_name, #docs)
    };
    quote!(#(#cfgs)* { #description.with_parameters(::std::vec![#(#parameters),*]) })
}

/// Generates the closure that deserializes the arguments of `method` and invokes it.
fn expand_entry_point(method: &Function) -> TokenStream {
    let mut bindings = Vec::new();
    let mut arguments = Vec::new();
    for (index, parameter) in method.parameters.iter().enumerate() {
        let variable = format_ident!("__argument{index}");
        let owned_type = to_owned_type(&parameter.ty);
        let value = quote_spanned!(parameter.ty.span()=> __arguments.get::<#owned_type>(#index));
        bindings.push(quote!(let #variable = #value?;));
        if matches!(parameter.ty, Type::Reference(_)) {
            arguments.push(quote!(&#variable));
        } else {
            arguments.push(quote!(#variable));
        }
    }
    let cfgs = &method.cfgs;
    let parameter_names = method.parameters.iter().map(|parameter| &parameter.name);
    let invocation = expand_invocation(method, &expand_reply_function(&method.output), &arguments);
    quote! {
        #(#cfgs)*
        |__this, __json, __reply| {
            let __arguments = __sdk::Arguments::parse(__json, &[#(#parameter_names),*])?;
            #(#bindings)*
            #invocation
            ::std::result::Result::Ok(())
        }
    }
}

fn expand_handler(Handler { kind, function }: &Handler) -> TokenStream {
    let variables: Vec<_> = (0..kind.parameter_types.len())
        .map(|index| format_ident!("__event{index}"))
        .collect();
    let types = kind.parameter_types.iter().copied().map(qualify_sdk_type);
    let mut arguments = Vec::new();
    for (parameter, variable) in function.parameters.iter().zip(&variables) {
        // With this span, rustc reports a type mismatch at the handler's parameter.
        let span = variable.span().located_at(parameter.ty.span());
        arguments.push(format_ident!("{variable}", span = span).into_token_stream());
    }
    let output = &function.output;
    let reply_function = if kind.name == "fetch" {
        quote_spanned!(output.span()=> <#output as __sdk::FetchOutput>::send_response)
    } else {
        expand_reply_function(output)
    };
    let invocation = expand_invocation(function, &reply_function, &arguments);
    let trait_method = format_ident!("on_{}", kind.name);
    quote! {
        fn #trait_method(
            __this: ::dormouse_sdk::Handle<Self>,
            #(#variables: #types,)*
            __reply: __sdk::Reply,
        ) {
            #invocation
        }
    }
}

/// Converts `relative_path` to an absolute path. A type argument resolves in the SDK's `http`
/// module.
fn qualify_sdk_type(relative_path: &str) -> TokenStream {
    let path = relative_path.replace('<', "<::dormouse_sdk::http::");
    format!("::dormouse_sdk::{path}")
        .parse()
        .expect("handler parameter types are valid paths")
}

fn expand_reply_function(output: &Type) -> TokenStream {
    quote_spanned!(output.span()=> __sdk::MethodOutput::<#output>::send_reply)
}

/// Generates a statement that calls `function` and passes its return value to `reply_function`.
fn expand_invocation(
    function: &Function,
    reply_function: &TokenStream,
    arguments: &[TokenStream],
) -> TokenStream {
    let ident = &function.ident;
    if function.is_async {
        quote! {
            __sdk::spawn(async move {
                #reply_function(__reply, Self::#ident(__this, #(#arguments),*).await)
            });
        }
    } else {
        quote! {
            __this.with(|__object| #reply_function(__reply, Self::#ident(__object, #(#arguments),*)));
        }
    }
}

/// Maps `&str` to `String`, `&[T]` to `Vec<T>` and `&T` to `T`.
pub fn to_owned_type(ty: &Type) -> Type {
    let Type::Reference(reference) = ty else {
        return ty.clone();
    };
    match &*reference.elem {
        Type::Path(path) if path.path.is_ident("str") => parse_quote!(::std::string::String),
        Type::Slice(TypeSlice { elem, .. }) => parse_quote!(::std::vec::Vec<#elem>),
        referent => referent.clone(),
    }
}

fn concat_docs(docs: &[Expr]) -> TokenStream {
    quote!(::std::concat!(#(#docs, "\n"),*))
}
