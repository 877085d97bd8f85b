//! The `#[stored(...)]` attribute, and the body of `Data::changes`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Expr, Fields, LitStr};

#[derive(Default)]
struct Options {
    was: Vec<LitStr>,
    removed: Vec<LitStr>,
    convert: Option<Expr>,
}

/// Reads the options of a `place`, which takes only the `allowed`.
fn parse(attributes: &[Attribute], place: &str, allowed: &[&str]) -> syn::Result<Options> {
    let mut options = Options::default();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("stored")) {
        attribute.parse_nested_meta(|option| {
            let name = option.path.to_token_stream().to_string();
            match name.as_str() {
                _ if !allowed.contains(&name.as_str()) => {
                    let allowed = allowed.join("` or `");
                    return Err(option.error(format!("`stored` on {place} takes `{allowed}`, not `{name}`")));
                }
                "was" => options.was.push(option.value()?.parse()?),
                "removed" => options.removed.push(option.value()?.parse()?),
                _ if options.convert.is_some() => return Err(option.error("`convert` is given twice")),
                _ => options.convert = Some(option.value()?.parse()?),
            }
            Ok(())
        })?;
    }
    Ok(options)
}

pub fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let parts = match &input.data {
        Data::Struct(body) => fields(&body.fields)?,
        Data::Enum(body) => {
            let variants = body.variants.iter().map(|variant| {
                let options = parse(&variant.attrs, "a variant", &["was", "removed"])?;
                Ok(whole(&options, &fields(&variant.fields)?))
            });
            variants.collect::<syn::Result<_>>()?
        }
        Data::Union(_) => unreachable!("a union has been refused"),
    };
    Ok(whole(&parse(&input.attrs, "a type", &["removed"])?, &parts))
}

fn whole(Options { was, removed, .. }: &Options, parts: &[TokenStream]) -> TokenStream {
    quote! {
        ::tickmesh_sim::schema::Changes {
            was: &[#(#was),*],
            removed: &[#(#removed),*],
            convert: ::core::option::Option::None,
            parts: ::std::vec![#(#parts),*],
        }
    }
}

fn fields(fields: &Fields) -> syn::Result<Vec<TokenStream>> {
    let changes = fields.iter().map(|field| {
        let (Options { was, convert, .. }, ty) = (parse(&field.attrs, "a field", &["was", "convert"])?, &field.ty);
        let convert = convert.map_or(quote!(None), |function| {
            quote_spanned!(function.span()=> Some(::tickmesh_sim::schema::Conversion::new::<_, #ty>(#function)))
        });
        let of_type = quote_spanned!(ty.span()=> <#ty as ::tickmesh_sim::Data>::changes());
        Ok(quote! {
            ::tickmesh_sim::schema::Changes {
                was: &[#(#was),*], convert: ::core::option::Option::#convert, ..#of_type
            }
        })
    });
    changes.collect()
}
