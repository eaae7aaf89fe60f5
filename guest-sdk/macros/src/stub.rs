//! Generates a class's typed clients: the stub for calls and the sender for sends.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Ident, Lifetime, Type, parse_quote};

use crate::expand::to_owned_type;
use crate::model::{Class, Function, get_type_ident};

pub fn expand_stub_types(class: &Class) -> TokenStream {
    let ClientTypeNames { stub, sender } = ClientTypeNames::new(class);
    let mut stub_methods = Vec::new();
    let mut sender_methods = Vec::new();
    for method in &class.methods {
        let client_method = ClientMethod::new(class, method);
        stub_methods.push(client_method.expand_call());
        sender_methods.push(client_method.expand_send());
    }
    quote! {
        #[derive(Clone, Debug)]
        pub struct #stub(::std::string::String);

        #[derive(Clone, Debug)]
        pub struct #sender(::std::string::String);

        #[allow(dead_code, private_interfaces, private_bounds, clippy::all)]
        impl #stub { #(#stub_methods)* }

        #[allow(dead_code, private_interfaces, private_bounds, clippy::all)]
        impl #sender { #(#sender_methods)* }
    }
}

/// Generates the associated types and constructors of both clients, for the `Class` implementation.
pub fn expand_stub_constructors(class: &Class) -> TokenStream {
    let ClientTypeNames { stub, sender } = ClientTypeNames::new(class);
    quote! {
        type Stub = #stub;
        type Sender = #sender;

        fn create_stub(object_name: ::std::string::String) -> #stub {
            #stub(object_name)
        }

        fn create_sender(object_name: ::std::string::String) -> #sender {
            #sender(object_name)
        }
    }
}

/// These names appear in compiler errors. Their `__` prefix avoids shadowing the user's types.
struct ClientTypeNames {
    stub: Ident,
    sender: Ident,
}

impl ClientTypeNames {
    fn new(class: &Class) -> Self {
        Self {
            stub: format_ident!("__StubOf{}", class.name),
            sender: format_ident!("__SenderTo{}", class.name),
        }
    }
}

/// The tokens from which a method's stub and sender variants are generated.
struct ClientMethod {
    /// The attributes and the signature, without the return type.
    signature: TokenStream,
    where_clause: TokenStream,
    /// The class name, object name, method name and argument tuple.
    call_arguments: TokenStream,
    return_type: Type,
    /// Whether the return type is literally `Result<…>`. False for an alias with another name.
    has_result_syntax: bool,
}

impl ClientMethod {
    fn new(class: &Class, method: &Function) -> Self {
        let Function {
            ident,
            docs,
            cfgs,
            parameters,
            output,
            ..
        } = method;
        let class_name = &class.name;
        let method_name = method.name();
        let parameter_idents: Vec<_> = parameters
            .iter()
            .map(|parameter| &parameter.ident)
            .collect();
        let parameter_types: Vec<_> = parameters
            .iter()
            .map(|parameter| rewrite_type(class, &parameter.ty, References::Preserve))
            .collect();
        let serialized_types = parameter_types.iter().map(|ty| match ty {
            Type::Reference(reference) => &*reference.elem,
            owned_type => owned_type,
        });
        Self {
            signature: quote! {
                #(#cfgs)*
                #(#[doc = #docs])*
                pub fn #ident(&self, #(#parameter_idents: #parameter_types),*)
            },
            // A higher-ranked bound defers the error for a missing `Serialize` to the call site.
            where_clause: quote!(where #(for<'__any> #serialized_types: __sdk::Serialize,)*),
            call_arguments: quote!(#class_name, &self.0, #method_name, &(#(&#parameter_idents,)*)),
            return_type: rewrite_type(class, output, References::ConvertToOwned),
            has_result_syntax: get_type_ident(output).is_some_and(|ident| ident == "Result"),
        }
    }

    fn expand_call(&self) -> TokenStream {
        let Self {
            signature,
            where_clause,
            call_arguments,
            return_type,
            ..
        } = self;
        let call_type_argument = if self.has_result_syntax {
            quote!(#return_type)
        } else {
            quote!(::dormouse_sdk::Plain<#return_type>)
        };
        quote! {
            #signature -> ::dormouse_sdk::Call<#call_type_argument> #where_clause {
                ::dormouse_sdk::Call::start(
                    #call_arguments,
                    __sdk::MethodOutput::<#return_type>::IS_RESULT,
                )
            }
        }
    }

    fn expand_send(&self) -> TokenStream {
        let Self {
            signature,
            where_clause,
            call_arguments,
            ..
        } = self;
        quote! {
            #signature -> ::dormouse_sdk::Result<()> #where_clause {
                ::dormouse_sdk::send_by_name(#call_arguments)
            }
        }
    }
}

#[derive(PartialEq)]
enum References {
    Preserve,
    ConvertToOwned,
}

/// Makes `ty` valid outside the class's `impl` block: replaces `Self` with the class's type, and
/// every named lifetime with `'static`.
fn rewrite_type(class: &Class, ty: &Type, references: References) -> Type {
    let mut rewriter = TypeRewriter {
        class_type: &class.ty,
        references,
    };
    let mut ty = ty.clone();
    rewriter.visit_type_mut(&mut ty);
    ty
}

struct TypeRewriter<'a> {
    class_type: &'a Type,
    references: References,
}

impl VisitMut for TypeRewriter<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if self.references == References::ConvertToOwned {
            *ty = to_owned_type(ty);
        }
        visit_mut::visit_type_mut(self, ty);
    }

    fn visit_path_mut(&mut self, path: &mut syn::Path) {
        if let Some(first_segment) = path.segments.first()
            && first_segment.ident == "Self"
        {
            let class_type = self.class_type;
            let remaining_segments = path.segments.iter().skip(1);
            *path = parse_quote!(#class_type #(::#remaining_segments)*);
        }
        visit_mut::visit_path_mut(self, path);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        *lifetime = parse_quote!('static);
    }
}
