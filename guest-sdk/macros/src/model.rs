//! Parses an `impl` block into a [`Class`] and validates its signatures.

use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, Expr, FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, Meta, Pat, ReceiverKind,
    Result, ReturnType, Type, Visibility, parse_quote,
};

pub struct Class {
    pub name: String,
    pub ty: Type,
    pub docs: Vec<Expr>,
    pub constructor: Option<Function>,
    pub handlers: Vec<Handler>,
    /// The associated constant that has the `#[migrations]` attribute.
    pub migrations_constant: Option<Ident>,
    pub methods: Vec<Function>,
}

pub struct Handler {
    pub kind: HandlerKind,
    pub function: Function,
}

#[derive(Clone, Copy, PartialEq)]
pub struct HandlerKind {
    /// The attribute name, such as `alarm` for `#[alarm]`.
    pub name: &'static str,
    /// Type paths relative to the SDK's crate root. A handler may omit trailing parameters.
    pub parameter_types: &'static [&'static str],
}

const HANDLER_KINDS: &[HandlerKind] = &[
    HandlerKind {
        name: "alarm",
        parameter_types: &["alarm::Run"],
    },
    HandlerKind {
        name: "schedule",
        parameter_types: &["schedule::Run"],
    },
    HandlerKind {
        name: "fetch",
        parameter_types: &["http::Request<Body>"],
    },
    HandlerKind {
        name: "socket_message",
        parameter_types: &["socket::Socket", "socket::Message"],
    },
    HandlerKind {
        name: "socket_close",
        parameter_types: &["socket::Socket", "socket::Close"],
    },
];

pub struct Function {
    pub ident: Ident,
    pub docs: Vec<Expr>,
    pub cfgs: Vec<Attribute>,
    pub is_async: bool,
    /// Excludes the receiver, which is `self` or a `Handle<Self>`.
    pub parameters: Vec<Parameter>,
    pub output: Type,
}

pub struct Parameter {
    pub ident: Ident,
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Constructor,
    Handler(HandlerKind),
    Method,
    Helper,
}

impl Class {
    /// Removes the SDK's helper attributes from `block`, even if it then returns an error.
    pub fn parse(options: TokenStream, block: &mut ItemImpl) -> Result<Self> {
        let roles: Vec<Result<Role>> = iter_functions(block).map(extract_role).collect();
        let migrations_constants = extract_migrations_constants(block);
        if !options.is_empty() {
            return fail_at(
                options,
                "#[class] takes no options; put class settings in dormouse.toml",
            );
        }
        let mut class = Self {
            name: parse_class_name(block)?,
            ty: (*block.self_ty).clone(),
            docs: collect_docs(&block.attrs),
            constructor: None,
            handlers: Vec::new(),
            migrations_constant: migrations_constants.first().cloned(),
            methods: Vec::new(),
        };
        if let Some(duplicate) = migrations_constants.get(1) {
            return fail_at(duplicate, "a class has only one #[migrations] constant");
        }
        for (item, role) in iter_functions(block).zip(roles) {
            class.add_function(item, role?)?;
        }
        Ok(class)
    }

    fn add_function(&mut self, item: &ImplItemFn, role: Role) -> Result<()> {
        check_receiver(item, role)?;
        match role {
            Role::Constructor => self.set_constructor(item)?,
            Role::Handler(kind) => self.add_handler(item, kind)?,
            Role::Method => self.methods.push(Function::parse(item, role)?),
            Role::Helper => {}
        }
        Ok(())
    }

    fn set_constructor(&mut self, item: &ImplItemFn) -> Result<()> {
        let function = Function::parse(item, Role::Constructor)?;
        function.reject_cfg("constructor")?;
        if self.constructor.is_some() {
            return fail_at(&function.ident, "a class has only one #[constructor]");
        }
        if !function.parameters.is_empty() {
            return fail_at(&item.sig.inputs, "a constructor takes no arguments");
        }
        self.constructor = Some(function);
        Ok(())
    }

    fn add_handler(&mut self, item: &ImplItemFn, kind: HandlerKind) -> Result<()> {
        let attribute_name = kind.name;
        let function = Function::parse(item, Role::Handler(kind))?;
        function.reject_cfg(attribute_name)?;
        if self.handlers.iter().any(|handler| handler.kind == kind) {
            let message = format!("a class has only one #[{attribute_name}]");
            return fail_at(&function.ident, message);
        }
        if function.parameters.len() > kind.parameter_types.len() {
            let expected_types = kind.parameter_types.join("` and `");
            let message = format!("the #[{attribute_name}] handler takes only `{expected_types}`");
            return fail_at(&item.sig.inputs, message);
        }
        self.handlers.push(Handler { kind, function });
        Ok(())
    }
}

impl Function {
    fn parse(item: &ImplItemFn, role: Role) -> Result<Self> {
        let signature = &item.sig;
        if !signature.generics.params.is_empty() {
            return fail_at(
                &signature.generics,
                "a method cannot be generic: its JSON schema requires concrete types",
            );
        }
        let output = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => require_concrete_type(ty)?,
        };
        let receiver_count = if role == Role::Constructor { 0 } else { 1 };
        let parameters = signature
            .inputs
            .iter()
            .skip(receiver_count)
            .map(|input| Parameter::parse(input, role))
            .collect::<Result<_>>()?;
        let cfgs = item
            .attrs
            .iter()
            .filter(|attribute| attribute.path().is_ident("cfg"))
            .cloned()
            .collect();
        Ok(Self {
            ident: signature.ident.clone(),
            docs: collect_docs(&item.attrs),
            cfgs,
            is_async: signature.asyncness.is_some(),
            parameters,
            output,
        })
    }

    pub fn name(&self) -> String {
        self.ident.unraw().to_string()
    }

    fn reject_cfg(&self, attribute_name: &str) -> Result<()> {
        let Some(cfg) = self.cfgs.first() else {
            return Ok(());
        };
        let message = format!(
            "the #[{attribute_name}] function cannot have #[cfg]; move #[cfg] into its body"
        );
        fail_at(cfg, message)
    }
}

impl Parameter {
    fn parse(input: &FnArg, role: Role) -> Result<Self> {
        let FnArg::Typed(typed_input) = input else {
            return fail_at(input, "a constructor cannot take `self`; it returns `Self`");
        };
        let ident = match &*typed_input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ if role != Role::Method => parse_quote!(unnamed),
            pattern => {
                return fail_at(
                    pattern,
                    "give this parameter a plain name instead of a pattern: \
                     callers can pass arguments by name",
                );
            }
        };
        if let Type::Reference(reference) = &*typed_input.ty
            && reference.mutability.is_some()
        {
            return fail_at(
                &typed_input.ty,
                "a parameter cannot be `&mut`, because arguments are copies: take this by value",
            );
        }
        Ok(Self {
            name: ident.unraw().to_string(),
            ident,
            ty: require_concrete_type(&typed_input.ty)?,
        })
    }
}

fn iter_functions(block: &mut ItemImpl) -> impl Iterator<Item = &mut ImplItemFn> {
    block.items.iter_mut().filter_map(|item| match item {
        ImplItem::Fn(function) => Some(function),
        _ => None,
    })
}

/// Removes the constructor and handler attributes from `function`, and returns its role.
fn extract_role(function: &mut ImplItemFn) -> Result<Role> {
    let roles: Vec<Role> = function.attrs.iter().filter_map(parse_role).collect();
    function
        .attrs
        .retain(|attribute| parse_role(attribute).is_none());
    match roles[..] {
        [] if matches!(function.vis, Visibility::Public(_)) => Ok(Role::Method),
        [] => Ok(Role::Helper),
        [role] => Ok(role),
        _ => fail_at(
            &function.sig.ident,
            "a function can have only one #[constructor] or handler attribute",
        ),
    }
}

fn parse_role(attribute: &Attribute) -> Option<Role> {
    let name = attribute.path().get_ident()?;
    if name == "constructor" {
        return Some(Role::Constructor);
    }
    let kind = HANDLER_KINDS.iter().find(|kind| name == kind.name)?;
    Some(Role::Handler(*kind))
}

/// Removes the `#[migrations]` attributes from `block`, and returns the constants that had one.
fn extract_migrations_constants(block: &mut ItemImpl) -> Vec<Ident> {
    let mut constants = Vec::new();
    for item in &mut block.items {
        let ImplItem::Const(constant) = item else {
            continue;
        };
        let removed_count = constant
            .attrs
            .extract_if(.., |attribute| attribute.path().is_ident("migrations"))
            .count();
        if removed_count > 0 {
            constants.push(constant.ident.clone());
        }
    }
    constants
}

fn parse_class_name(block: &ItemImpl) -> Result<String> {
    if let Some((trait_path, _)) = &block.trait_ {
        return fail_at(
            trait_path,
            "#[class] requires an inherent `impl` block, not a trait implementation",
        );
    }
    match get_type_ident(&block.self_ty) {
        Some(ident) if block.generics.params.is_empty() => Ok(ident.unraw().to_string()),
        _ => fail_at(
            &block.self_ty,
            "a class must be a named type with no generic parameters",
        ),
    }
}

fn check_receiver(item: &ImplItemFn, role: Role) -> Result<()> {
    let signature = &item.sig;
    let name = &signature.ident;
    let is_async = signature.asyncness.is_some();
    let takes_handle = signature.inputs.first().is_some_and(is_handle);
    match signature.receiver() {
        Some(receiver) if is_async => fail_at(
            receiver,
            format!(
                "an async method cannot take `self`, because other events run while it awaits\n\
                 write `async fn {name}(this: Handle<Self>, …)` and access fields with \
                 `this.with(|object| …)`"
            ),
        ),
        _ if matches!(role, Role::Helper | Role::Constructor) => Ok(()),
        Some(receiver) if matches!(receiver.kind, ReceiverKind::Reference(..)) => Ok(()),
        Some(receiver) => fail_at(
            receiver,
            "the object outlives the call: take `&self` or `&mut self`",
        ),
        None if is_async && takes_handle => Ok(()),
        None if takes_handle => fail_at(
            name,
            "only an async method takes a `Handle`: add `async`, or take `&mut self`",
        ),
        None if is_async => fail_at(
            name,
            "an async method takes `this: Handle<Self>` as its first parameter",
        ),
        None => fail_at(
            name,
            format!(
                "`{name}` needs `&self` or `&mut self` to be a method\n\
                 mark it #[constructor] if it creates the object, or remove `pub` if it is a helper"
            ),
        ),
    }
}

fn is_handle(input: &FnArg) -> bool {
    let FnArg::Typed(typed_input) = input else {
        return false;
    };
    get_type_ident(&typed_input.ty).is_some_and(|ident| ident == "Handle")
}

/// Returns the last path segment of `ty`, such as `Result` for `std::io::Result<()>`.
pub fn get_type_ident(ty: &Type) -> Option<&Ident> {
    let Type::Path(type_path) = ty else {
        return None;
    };
    Some(&type_path.path.segments.last()?.ident)
}

fn require_concrete_type(ty: &Type) -> Result<Type> {
    if let Type::ImplTrait(_) = ty {
        return fail_at(
            ty,
            "replace `impl Trait` with a concrete type: the method's JSON schema requires one",
        );
    }
    Ok(ty.clone())
}

fn collect_docs(attributes: &[Attribute]) -> Vec<Expr> {
    attributes
        .iter()
        .filter_map(|attribute| match &attribute.meta {
            Meta::NameValue(doc) if doc.path.is_ident("doc") => Some(doc.value.clone()),
            _ => None,
        })
        .collect()
}

/// Returns a compile error that spans `tokens`.
fn fail_at<T>(tokens: impl ToTokens, message: impl Display) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}
