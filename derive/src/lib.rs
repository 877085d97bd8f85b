//! The derives of `tickmesh-sim`, which re-exports and documents them.

mod data;
mod field;
mod kind;
mod kinds;
mod reflect;
mod stored;

use proc_macro::TokenStream;
use syn::{Data, DeriveInput, Error, parse_macro_input};

/// Implements `Data` for a struct or an enum: an input, effect, message or event, or a part of one.
#[proc_macro_derive(Data, attributes(field, stored))]
pub fn derive_data(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let output = check_item(&input).and_then(|()| data::expand(&input, field::Usage::Data));
    output.unwrap_or_else(Error::into_compile_error).into()
}

/// Implements `State` for a struct, which is one kind of entity, or for an enum of such structs.
#[proc_macro_derive(State, attributes(field, stored))]
pub fn derive_state(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand_state(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand_state(input: &DeriveInput) -> syn::Result<proc_macro2::TokenStream> {
    check_item(input)?;
    let mut output = match &input.data {
        Data::Struct(body) => kind::expand(&input.ident, &body.fields)?,
        Data::Enum(body) => kinds::expand(&input.ident, body)?,
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a state")),
    };
    output.extend(data::expand(input, field::Usage::State)?);
    Ok(output)
}

/// Refuses generic parameters, and `#[field]` anywhere but on a field.
fn check_item(input: &DeriveInput) -> syn::Result<()> {
    if !input.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &input.generics,
            "a schema is fixed, so its types take no parameters",
        ));
    }
    let mut attributes: Vec<_> = input.attrs.iter().collect();
    if let Data::Enum(body) = &input.data {
        attributes.extend(body.variants.iter().flat_map(|variant| &variant.attrs));
    }
    match attributes.into_iter().find(|attribute| attribute.path().is_ident("field")) {
        Some(stray) => {
            Err(Error::new_spanned(stray, "options belong on a field, not on a type or a variant"))
        }
        None => Ok(()),
    }
}
