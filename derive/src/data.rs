//! `impl Data`, for structs and enums alike: a struct is an enum of one variant, whose tag takes no bits.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Data, DeriveInput, Error};

use crate::field::{self, Field, Usage};

struct Variant {
    label: String,
    path: TokenStream,
    fields: Vec<Field>,
}

impl Variant {
    fn pattern(&self) -> TokenStream {
        let path = &self.path;
        let fields = self.fields.iter().map(|Field { member, binding, .. }| quote!(#member: #binding));
        quote!(#path { #(#fields),* })
    }
}

fn variants(input: &DeriveInput, usage: Usage) -> syn::Result<Vec<Variant>> {
    match &input.data {
        Data::Struct(body) => {
            let fields = field::parse_all(&body.fields, usage)?;
            Ok(vec![Variant { label: String::new(), path: quote!(Self), fields }])
        }
        Data::Enum(body) if !body.variants.is_empty() => body
            .variants
            .iter()
            .map(|variant| {
                let name = &variant.ident;
                let fields = field::parse_all(&variant.fields, usage)?;
                Ok(Variant { label: format!("| {name}\n"), path: quote!(Self::#name), fields })
            })
            .collect(),
        _ => Err(Error::new_spanned(&input.ident, "expected a struct, or an enum with a variant")),
    }
}

pub fn expand(input: &DeriveInput, usage: Usage) -> syn::Result<TokenStream> {
    let name = &input.ident;
    let variants = variants(input, usage)?;
    let tag_bits = usize::BITS - (variants.len() - 1).leading_zeros();
    let tags = 0..variants.len() as u64;

    let sizes = variants.iter().map(|variant| field::sum_bits(variant.fields.iter().map(Field::max_bits)));
    let packs = variants.iter().zip(tags.clone()).map(|(variant, tag)| {
        let pattern = variant.pattern();
        let fields = variant.fields.iter().map(|field| field.pack(&field.binding.to_token_stream()));
        quote!(#pattern => { out.put(#tag, #tag_bits); #(#fields)* })
    });
    let unpacks = variants.iter().zip(tags).map(|(Variant { path, fields, .. }, tag)| {
        let (members, values) = (fields.iter().map(|field| &field.member), fields.iter().map(Field::unpack));
        quote!(#tag => ::core::result::Result::Ok(#path { #(#members: #values),* }),)
    });
    let conforms = variants.iter().map(|variant| {
        let pattern = variant.pattern();
        let fields = variant.fields.iter().map(|field| field.conform(&field.binding.to_token_stream()));
        quote!(#pattern => 0 #(+ #fields)*,)
    });
    let heaps = variants.iter().map(|variant| {
        let (pattern, types) = (variant.pattern(), variant.fields.iter().map(Field::as_data));
        let bindings = variant.fields.iter().map(|field| &field.binding);
        quote!(#pattern => 0 #(+ #types::heap_bytes(#bindings))*,)
    });
    let descriptions = variants.iter().map(|Variant { label, fields, .. }| {
        let fields = fields.iter().map(Field::describe);
        quote!(out.push_str(#label); #(#fields)*)
    });
    let opening = format!("{name} {{\n");
    let blend = blend(input, &variants);
    let reflection = crate::reflect::expand(input, usage)?;
    let changes = crate::stored::expand(input)?;

    Ok(quote! {
        #[automatically_derived]
        impl ::tickmesh_sim::Data for #name {
            const MAX_BITS: usize =
                ::tickmesh_sim::schema::largest(&[#(#sizes),*]).saturating_add(#tag_bits as usize);

            #[inline]
            fn pack(&self, out: &mut impl ::tickmesh_sim::schema::BitSink) {
                match self { #(#packs)* }
            }

            #[inline]
            fn unpack(
                input: &mut ::tickmesh_sim::schema::BitReader,
            ) -> ::core::result::Result<Self, ::tickmesh_sim::schema::Malformed> {
                match input.take(#tag_bits)? {
                    #(#unpacks)*
                    _ => ::core::result::Result::Err(::tickmesh_sim::schema::Malformed),
                }
            }

            #[inline]
            fn conform(&mut self) -> u32 {
                match self { #(#conforms)* }
            }

            #[inline]
            fn heap_bytes(&self) -> usize {
                match self { #(#heaps)* }
            }

            #blend

            fn describe(out: &mut ::std::string::String) {
                out.push_str(#opening);
                #(#descriptions)*
                out.push('}');
            }

            fn reflect() -> ::tickmesh_sim::schema::reflect::Type {
                #reflection
            }

            fn changes() -> ::tickmesh_sim::schema::Changes {
                #changes
            }
        }
    })
}

/// Blends field by field while both values are of one variant.
fn blend(input: &DeriveInput, variants: &[Variant]) -> TokenStream {
    let arms = variants.iter().map(|variant| {
        let (path, pattern) = (&variant.path, variant.pattern());
        let members: Vec<_> = variant.fields.iter().map(|field| &field.member).collect();
        let blends = variant.fields.iter().map(|field| match (field.parent, field.as_data()) {
            (true, _) => quote!(::tickmesh_sim::Parent::blend_on_one),
            (false, data) => quote!(#data::blend),
        });
        let earlier = variant.fields.iter().map(|field| &field.binding);
        let later: Vec<_> = earlier.clone().map(|binding| quote::format_ident!("later_{binding}")).collect();
        quote! {
            (#pattern, #path { #(#members: #later),* }) => #path {
                #(#members: #blends(#earlier, #later, fraction)),*
            },
        }
    });
    let mixed = matches!(&input.data, Data::Enum(body) if body.variants.len() > 1)
        .then(|| quote!(_ => ::core::clone::Clone::clone(self),));
    quote! {
        #[allow(unused_variables)]
        fn blend(&self, later: &Self, fraction: ::tickmesh_sim::Fixed) -> Self {
            match (self, later) { #(#arms)* #mixed }
        }
    }
}
