//! The body of `Data::reflect`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Expr, Fields, Ident, Lit, Member};

use crate::field::{self, Usage};

pub fn expand(input: &DeriveInput, usage: Usage) -> syn::Result<TokenStream> {
    let ty = quote!(::tickmesh_sim::schema::reflect::Type);
    Ok(match &input.data {
        Data::Struct(body) => {
            let record = record(&input.ident, &input.attrs, &body.fields, usage)?;
            quote!(#ty::Struct(#record))
        }
        Data::Enum(body) => {
            let (name, doc) = (input.ident.unraw().to_string(), doc(&input.attrs));
            let variants = body.variants.iter().map(|it| record(&it.ident, &it.attrs, &it.fields, usage));
            let variants = variants.collect::<syn::Result<Vec<_>>>()?;
            quote!(#ty::Enum { name: #name.into(), doc: #doc.into(), variants: ::std::vec![#(#variants),*] })
        }
        Data::Union(_) => unreachable!("a union has been refused"),
    })
}

fn record(name: &Ident, attributes: &[Attribute], fields: &Fields, usage: Usage) -> syn::Result<TokenStream> {
    let fields = field::parse_all(fields, usage)?.into_iter().zip(fields).map(|(field, source)| {
        let name = match &field.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(number) => number.index.to_string(),
        };
        let (doc, ty, owner, unsent) = (doc(&source.attrs), field.reflect(), field.owner, field.unsent);
        quote! {
            ::tickmesh_sim::schema::reflect::Field {
                name: #name.into(), doc: #doc.into(), ty: #ty, owner: #owner, unsent: #unsent,
            }
        }
    });
    let (name, doc) = (name.unraw().to_string(), doc(attributes));
    Ok(quote! {
        ::tickmesh_sim::schema::reflect::Record {
            name: #name.into(), doc: #doc.into(), fields: ::std::vec![#(#fields),*],
        }
    })
}

/// The first paragraph of a doc comment, as one line.
fn doc(attributes: &[Attribute]) -> String {
    let lines = attributes.iter().filter(|attribute| attribute.path().is_ident("doc")).filter_map(|doc| {
        let Expr::Lit(literal) = &doc.meta.require_name_value().ok()?.value else { return None };
        let Lit::Str(line) = &literal.lit else { return None };
        Some(line.value().trim().to_owned())
    });
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}
