//! `impl State` for a struct: one kind of entity.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Fields, Ident};

use crate::field::{self, Field, Usage};

pub fn expand(name: &Ident, fields: &Fields) -> syn::Result<TokenStream> {
    let fields = field::parse_all(fields, Usage::State)?;
    let position = only(&fields, "position", |field| field.position)?;
    let (layer, parent) = (only(&fields, "layer", |it| it.layer)?, only(&fields, "parent", |it| it.parent)?);
    if let Some(field) = layer.or(parent).filter(|_| position.is_none()) {
        return Err(Error::new(field.span, "a kind with a `layer` or a `parent` needs a `position`"));
    }
    let value = |Field { member, ty, .. }: &Field| quote_spanned!(ty.span()=> self.#member);
    let (has_parent, parent_field) = (parent.is_some(), parent.map(value).into_iter());
    let (layer, parent) =
        (layer.map_or(quote!(0), value), parent.map_or(quote!(::tickmesh_sim::Parent::NONE), value));
    let (tiers, sent) = (tiers(&fields), fields.iter().filter(|field| !field.unsent).map(Field::describe));
    let has_position = position.is_some();
    let (position, position_mut) =
        position.map_or((quote!(None), quote!(None)), |Field { member, ty, .. }| {
            (
                quote_spanned!(ty.span()=> Some(self.#member)),
                quote_spanned!(ty.span()=> Some(&mut self.#member)),
            )
        });

    let label = name.to_string();
    let checks = checks(&fields);
    let lanes = lanes(&fields);
    let parts = parts(&fields);
    let hot = fields.iter().filter(|field| field.is_hot()).map(lane_codec);
    let has_cold = fields.iter().any(|field| field.cold && !field.owner);
    let (names, members) =
        (fields.iter().map(Field::name), Vec::from_iter(fields.iter().map(|field| &field.member)));
    let (classes, places) = (fields.iter().map(name_and_class), 0..fields.len());

    Ok(quote! {
        #checks

        #[automatically_derived]
        #[allow(unused_variables)]
        impl ::tickmesh_sim::State for #name {
            const KINDS: usize = 1;
            const HAS_PARENT: bool = #has_parent;

            #[inline]
            fn kind(&self) -> usize { 0 }

            fn blank(kind: usize) -> ::core::option::Option<Self> {
                (kind == 0).then(<Self as ::core::default::Default>::default)
            }

            fn layouts(out: &mut ::std::vec::Vec<::tickmesh_sim::schema::KindLayout>) {
                let mut layout = ::tickmesh_sim::schema::KindLayout {
                    name: #label,
                    has_position: #has_position,
                    has_cold: #has_cold,
                    lanes: ::std::vec::Vec::new(),
                    fields: ::std::vec![#(#classes),*],
                };
                #(#hot.lanes(&mut layout.lanes);)*
                out.push(layout);
            }

            #[inline]
            fn position(&self) -> ::core::option::Option<::tickmesh_sim::Vec3> { #position }

            #[inline]
            fn position_mut(&mut self) -> ::core::option::Option<&mut ::tickmesh_sim::Vec3> { #position_mut }

            #[inline]
            fn layer(&self) -> u32 { #layer }

            #[inline]
            fn parent(&self) -> ::tickmesh_sim::Parent { #parent }

            #[inline]
            fn set_parent(&mut self, parent: ::tickmesh_sim::Parent) { #(#parent_field = parent;)* }

            fn describe_sent(out: &mut ::std::string::String) {
                out.push_str(#label);
                #(#sent)*
            }

            #tiers
            #lanes
            #parts

            fn visit_changes(&self, other: &Self, visit: &mut dyn FnMut(usize)) {
                #(if self.#members != other.#members { visit(#places); })*
            }

            fn visit_fields(&self, visit: &mut dyn FnMut(&'static str, &dyn ::core::fmt::Debug)) {
                #(visit(#names, &self.#members);)*
            }
        }
    })
}

/// The field that has the `option`, of which a kind may have one.
fn only<'a>(fields: &'a [Field], option: &str, has: fn(&Field) -> bool) -> syn::Result<Option<&'a Field>> {
    let mut found = fields.iter().filter(|field| has(field));
    match (found.next(), found.next()) {
        (_, Some(second)) => {
            Err(Error::new(second.span, format!("an entity has one `{option}`, and this is a second")))
        }
        (first, None) => Ok(first),
    }
}

fn name_and_class(field: &Field) -> TokenStream {
    let (name, class) = (field.name(), quote!(::tickmesh_sim::schema::FieldClass));
    let variant = match field {
        Field { position: true, .. } => quote!(Position),
        Field { unsent: true, .. } => quote!(Unsent),
        Field { tier: Some(_), .. } => quote!(Tier),
        Field { owner: true, cold: true, .. } => quote!(OwnerCold),
        Field { owner: true, .. } => quote!(Owner),
        Field { cold: true, .. } => quote!(Cold),
        _ if field.is_numeric() => {
            let codec = lane_codec(field);
            return quote!((#name, #codec.class()));
        }
        _ => quote!(Discrete),
    };
    quote!((#name, #class::#variant))
}

fn tiers(fields: &[Field]) -> TokenStream {
    let tiered = || fields.iter().filter(|field| field.tier.is_some());
    let bits: Vec<_> = tiered().map(|Field { tier, .. }| quote!(1u8.unbounded_shl((#tier) as u32))).collect();
    let members: Vec<_> = tiered().map(|field| &field.member).collect();
    let (has_tiers, schema) = (!members.is_empty(), quote!(::tickmesh_sim::schema));
    quote! {
        const HAS_TIERS: bool = #has_tiers;

        #[inline]
        fn tiers(&self) -> u8 { 0 #(| #bits)* }

        #[inline]
        fn same_tiers(&self, other: &Self, tiers: u8) -> bool {
            true #(&& (tiers & #bits == 0 || self.#members == other.#members))*
        }

        fn pack_tiers(&self, old: &Self, tiers: u8, out: &mut impl #schema::BitSink) {
            #(if tiers & #bits != 0 {
                out.put_bool(self.#members != old.#members);
                if self.#members != old.#members {
                    ::tickmesh_sim::Data::pack_change(&self.#members, &old.#members, out);
                }
            })*
        }

        fn unpack_tiers(
            &mut self,
            tiers: u8,
            input: &mut #schema::BitReader,
        ) -> ::core::result::Result<(), #schema::Malformed> {
            #(if tiers & #bits != 0 && input.take_bool()? {
                ::tickmesh_sim::Data::unpack_change(&mut self.#members, input)?;
            })*
            ::core::result::Result::Ok(())
        }

        #[inline]
        fn copy_tiers(&mut self, other: &Self) {
            #(::core::clone::Clone::clone_from(&mut self.#members, &other.#members);)*
        }
    }
}

/// A constant `NumericLanes` or `PackedLanes` for a hot field.
fn lane_codec(field: &Field) -> TokenStream {
    let (ty, quantiser) = (&field.ty, field.quantiser());
    if field.is_numeric() {
        quote_spanned!(field.span=> (const { ::tickmesh_sim::schema::NumericLanes::<#ty>::new(#quantiser) }))
    } else {
        quote_spanned!(field.span=> (const { ::tickmesh_sim::schema::PackedLanes::<#ty>::new() }))
    }
}

/// Size limits, each reported at the field that passes it.
fn checks(fields: &[Field]) -> TokenStream {
    let limits = quote!(::tickmesh_sim::schema);
    let mut checks = TokenStream::new();
    for (index, field) in fields.iter().enumerate() {
        let bits = field.max_bits();
        checks.extend(field.require(&quote!(#bits < usize::MAX), "has no size limit: use `List` or `Text`"));
        if field.is_hot() {
            let fits = quote!(#bits == usize::MAX || #bits <= #limits::MAX_HOT_FIELD_BITS);
            checks.extend(field.require(&fits, "is over 128 bits: mark it `cold`"));
            let before = fields[..index].iter().filter(|field| field.is_hot()).map(lane_codec);
            let (before, own) =
                (field::sum_bits(before.map(|codec| quote!(#codec.count()))), lane_codec(field));
            let fits = quote! {
                #before > #limits::MAX_LANES || #bits > #limits::MAX_HOT_FIELD_BITS
                    || #before + #own.count() <= #limits::MAX_LANES
            };
            checks
                .extend(field.require(&fits, "takes the kind past 24 replicated numbers: mark some `cold`"));
        }
        if let Some(tier) = &field.tier {
            checks.extend(field.require(&quote!((#tier) < 8), "has a `tier` that is not from 0 to 7"));
            let before = fields[..index].iter().filter(|field| field.tier.is_some()).map(Field::max_bits);
            let before = field::sum_bits(before);
            let fits = quote!(#bits == usize::MAX || #before.saturating_add(#bits) <= #limits::MAX_TIER_BITS);
            checks.extend(field.require(&fits, "takes the kind's fields with a tier past 32 KiB"));
        }
        if field.is_in_snapshots() {
            let before = field::sum_bits(
                fields[..index].iter().filter(|field| field.is_in_snapshots()).map(Field::max_bits),
            );
            let fits = quote! {
                #before > #limits::MAX_SENT_BITS || #bits == usize::MAX || #before + #bits <= #limits::MAX_SENT_BITS
            };
            checks.extend(field.require(
                &fits,
                "takes the kind past the 1,000 bytes that one datagram carries: give it a `tier`",
            ));
        }
    }
    checks
}

fn lanes(fields: &[Field]) -> TokenStream {
    let hot = || fields.iter().filter(|field| field.is_hot());
    let codecs: Vec<_> = hot().map(lane_codec).collect();
    let members: Vec<_> = hot().map(|field| &field.member).collect();
    quote! {
        #[inline]
        fn write_lanes(&self, lanes: &mut [u32]) {
            #(let lanes = #codecs.write(&self.#members, lanes);)*
        }

        fn read_lanes(&mut self, lanes: &[u32]) -> ::core::result::Result<(), ::tickmesh_sim::schema::Malformed> {
            #(let lanes = #codecs.read(&mut self.#members, lanes)?;)*
            ::core::result::Result::Ok(())
        }
    }
}

fn parts(fields: &[Field]) -> TokenStream {
    let part = |name: TokenStream, holds: fn(&Field) -> bool| {
        let fields: Vec<_> = fields.iter().filter(|field| holds(field)).collect();
        let members: Vec<_> = fields.iter().map(|field| &field.member).collect();
        let packs = fields.iter().zip(&members).map(|(field, member)| field.pack(&quote!(&self.#member)));
        let unpacks = fields.iter().map(|field| field.unpack());
        let part = quote!(::tickmesh_sim::schema::Part::#name);
        (
            quote!(#part => { #(#packs)* }),
            quote!(#part => { #(self.#members = #unpacks;)* }),
            quote!(#part => true #(&& self.#members == other.#members)*,),
        )
    };
    let parts = [
        part(quote!(Cold), |field| field.cold && !field.owner),
        part(quote!(Own), |field| !field.cold && field.is_in_snapshots()),
        part(quote!(OwnCold), |field| field.cold),
    ];
    let packs = parts.iter().map(|part| &part.0);
    let unpacks = parts.iter().map(|part| &part.1);
    let comparisons = parts.iter().map(|part| &part.2);
    quote! {
        #[inline]
        fn pack_part(&self, part: ::tickmesh_sim::schema::Part, out: &mut impl ::tickmesh_sim::schema::BitSink) {
            match part { #(#packs)* }
        }

        #[inline]
        fn unpack_part(
            &mut self,
            part: ::tickmesh_sim::schema::Part,
            input: &mut ::tickmesh_sim::schema::BitReader,
        ) -> ::core::result::Result<(), ::tickmesh_sim::schema::Malformed> {
            match part { #(#unpacks)* }
            ::core::result::Result::Ok(())
        }

        #[inline]
        fn same_part(&self, other: &Self, part: ::tickmesh_sim::schema::Part) -> bool {
            match part { #(#comparisons)* }
        }
    }
}
