//! `impl State` for an enum of kinds, which passes each call to the variant's struct.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DataEnum, Error, Fields, Ident, Type, Variant};

fn wrapped_type(variant: &Variant) -> syn::Result<&Type> {
    match &variant.fields {
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
            let field = &fields.unnamed[0];
            match field.attrs.iter().find(|attribute| attribute.path().is_ident("field")) {
                Some(attribute) => {
                    Err(Error::new_spanned(attribute, "options belong on the kind's own fields"))
                }
                None => Ok(&field.ty),
            }
        }
        _ => Err(Error::new_spanned(
            variant,
            format!("each variant wraps one struct that derives `State`: `{0}({0})`", variant.ident),
        )),
    }
}

pub fn expand(name: &Ident, body: &DataEnum) -> syn::Result<TokenStream> {
    let types = body.variants.iter().map(wrapped_type).collect::<syn::Result<Vec<_>>>()?;
    let variants: Vec<_> = body.variants.iter().map(|variant| &variant.ident).collect();
    let count = variants.len();
    let numbers: Vec<_> = (0..count).collect();
    let (state, schema) = (quote!(::tickmesh_sim::State), quote!(::tickmesh_sim::schema));
    let flat = types.iter().map(|ty| {
        quote_spanned! {ty.span()=>
            const _: () = if <#ty as ::tickmesh_sim::State>::KINDS != 1 {
                ::core::panic!("a variant wraps one kind, not another enum of kinds")
            };
        }
    });
    let each =
        |call: TokenStream| quote!(match self { #(Self::#variants(kind) => <#types as #state>::#call,)* });
    let position = each(quote!(position(kind)));
    let position_mut = each(quote!(position_mut(kind)));
    let (layer, parent, tiers) =
        (each(quote!(layer(kind))), each(quote!(parent(kind))), each(quote!(tiers(kind))));
    let set_parent = each(quote!(set_parent(kind, parent)));
    let unpack_tiers = each(quote!(unpack_tiers(kind, tiers, input)));
    let both = |call: TokenStream, mixed: TokenStream| {
        quote!(match (self, other) {
            #((Self::#variants(kind), Self::#variants(other)) => <#types as #state>::#call,)*
            _ => #mixed,
        })
    };
    let same_part = both(quote!(same_part(kind, other, part)), quote!(false));
    let same_tiers = both(quote!(same_tiers(kind, other, tiers)), quote!(false));
    let pack_tiers = both(quote!(pack_tiers(kind, other, tiers, out)), quote!(()));
    let copy_tiers = both(quote!(copy_tiers(kind, other)), quote!(()));
    let visit_changes = both(quote!(visit_changes(kind, other, visit)), quote!(()));
    let write_lanes = each(quote!(write_lanes(kind, lanes)));
    let read_lanes = each(quote!(read_lanes(kind, lanes)));
    let pack_part = each(quote!(pack_part(kind, part, out)));
    let unpack_part = each(quote!(unpack_part(kind, part, input)));
    let visit_fields = each(quote!(visit_fields(kind, visit)));

    Ok(quote! {
        #(#flat)*

        #(
            #[automatically_derived]
            impl ::core::convert::From<#types> for #name {
                fn from(kind: #types) -> Self { Self::#variants(kind) }
            }

            #[automatically_derived]
            #[allow(unreachable_patterns)]
            impl ::tickmesh_sim::Holds<#types> for #name {
                #[inline]
                fn get(&self) -> ::core::option::Option<&#types> {
                    match self { Self::#variants(kind) => Some(kind), _ => None }
                }
            }
        )*

        #[automatically_derived]
        #[allow(unreachable_patterns)]
        impl #state for #name {
            const KINDS: usize = #count;
            const HAS_PARENT: bool = false #(|| <#types as #state>::HAS_PARENT)*;
            const HAS_TIERS: bool = false #(|| <#types as #state>::HAS_TIERS)*;

            #[inline]
            fn kind(&self) -> usize { match self { #(Self::#variants(_) => #numbers,)* } }

            fn blank(kind: usize) -> ::core::option::Option<Self> {
                match kind { #(#numbers => <#types as #state>::blank(0).map(Self::#variants),)* _ => None }
            }

            fn layouts(out: &mut ::std::vec::Vec<#schema::KindLayout>) { #(<#types as #state>::layouts(out);)* }

            #[inline]
            fn position(&self) -> ::core::option::Option<::tickmesh_sim::Vec3> { #position }

            #[inline]
            fn position_mut(&mut self) -> ::core::option::Option<&mut ::tickmesh_sim::Vec3> { #position_mut }

            #[inline]
            fn write_lanes(&self, lanes: &mut [u32]) { #write_lanes }

            fn read_lanes(&mut self, lanes: &[u32]) -> ::core::result::Result<(), #schema::Malformed> { #read_lanes }

            #[inline]
            fn pack_part(&self, part: #schema::Part, out: &mut impl #schema::BitSink) { #pack_part }

            #[inline]
            fn unpack_part(
                &mut self,
                part: #schema::Part,
                input: &mut #schema::BitReader,
            ) -> ::core::result::Result<(), #schema::Malformed> { #unpack_part }

            #[inline]
            fn same_part(&self, other: &Self, part: #schema::Part) -> bool { #same_part }

            #[inline]
            fn layer(&self) -> u32 { #layer }

            #[inline]
            fn parent(&self) -> ::tickmesh_sim::Parent { #parent }

            #[inline]
            fn set_parent(&mut self, parent: ::tickmesh_sim::Parent) { #set_parent }

            #[inline]
            fn tiers(&self) -> u8 { #tiers }

            #[inline]
            fn same_tiers(&self, other: &Self, tiers: u8) -> bool { #same_tiers }

            fn pack_tiers(&self, other: &Self, tiers: u8, out: &mut impl #schema::BitSink) { #pack_tiers }

            fn unpack_tiers(
                &mut self,
                tiers: u8,
                input: &mut #schema::BitReader,
            ) -> ::core::result::Result<(), #schema::Malformed> { #unpack_tiers }

            #[inline]
            fn copy_tiers(&mut self, other: &Self) { #copy_tiers }

            fn describe_sent(out: &mut ::std::string::String) { #(<#types as #state>::describe_sent(out);)* }

            fn visit_changes(&self, other: &Self, visit: &mut dyn FnMut(usize)) { #visit_changes }

            fn visit_fields(&self, visit: &mut dyn FnMut(&'static str, &dyn ::core::fmt::Debug)) { #visit_fields }
        }
    })
}
