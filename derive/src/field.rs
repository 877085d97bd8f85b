//! One field and its `#[field(...)]` attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprRange, Fields, Ident, Member, RangeLimits, Type};

/// Which derive is reading the field.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// Precision rounds the value itself.
    Data,
    /// Precision rounds only what other players see.
    State,
}

pub struct Field {
    pub member: Member,
    /// A local variable's name for it in generated patterns.
    pub binding: Ident,
    pub ty: Type,
    pub span: Span,
    pub position: bool,
    pub owner: bool,
    pub unsent: bool,
    pub cold: bool,
    pub layer: bool,
    pub parent: bool,
    pub tier: Option<Expr>,
    range: Option<(Expr, Expr)>,
    precision_bits: Option<Expr>,
    usage: Usage,
}

pub fn parse_all(fields: &Fields, usage: Usage) -> syn::Result<Vec<Field>> {
    let numbered = fields.iter().zip(fields.members()).enumerate();
    numbered.map(|(number, (field, member))| Field::parse(field, member, number, usage)).collect()
}

impl Field {
    fn parse(source: &syn::Field, member: Member, number: usize, usage: Usage) -> syn::Result<Self> {
        let mut field = Self {
            member,
            binding: format_ident!("field_{number}"),
            ty: source.ty.clone(),
            span: source.ident.as_ref().map_or_else(|| source.ty.span(), Ident::span),
            position: false,
            owner: false,
            unsent: false,
            cold: false,
            layer: false,
            parent: false,
            tier: None,
            range: None,
            precision_bits: None,
            usage,
        };
        for attribute in source.attrs.iter().filter(|attribute| attribute.path().is_ident("field")) {
            attribute.parse_nested_meta(|option| field.parse_option(&option))?;
        }
        field.check_combination()?;
        Ok(field)
    }

    fn parse_option(&mut self, option: &syn::meta::ParseNestedMeta) -> syn::Result<()> {
        let name = option.path.to_token_stream().to_string();
        let repeated = match name.as_str() {
            "range" => self.range.replace(parse_range(option.value()?.parse()?)?).is_some(),
            "precision_bits" => self.precision_bits.replace(option.value()?.parse()?).is_some(),
            "position" | "owner" | "unsent" | "cold" | "layer" | "parent" | "tier"
                if self.usage == Usage::Data =>
            {
                return Err(option.error(format!("`{name}` is for entities: use `#[derive(State)]`")));
            }
            "position" => std::mem::replace(&mut self.position, true),
            "owner" => std::mem::replace(&mut self.owner, true),
            "unsent" => std::mem::replace(&mut self.unsent, true),
            "cold" => std::mem::replace(&mut self.cold, true),
            "layer" => std::mem::replace(&mut self.layer, true),
            "parent" => std::mem::replace(&mut self.parent, true),
            "tier" => self.tier.replace(option.value()?.parse()?).is_some(),
            _ => {
                return Err(option.error(format!(
                    "unknown option `{name}`: expected `position`, `range`, `precision_bits`, `owner`, \
                     `unsent`, `cold`, `tier`, `layer` or `parent`"
                )));
            }
        };
        if repeated { Err(option.error(format!("`{name}` is given twice"))) } else { Ok(()) }
    }

    fn check_combination(&self) -> syn::Result<()> {
        let hidden_or_cold = self.owner || self.unsent || self.cold;
        let roles = [self.position, self.layer, self.parent, self.tier.is_some()]
            .into_iter()
            .filter(|&it| it)
            .count();
        let problem = if self.position && (hidden_or_cold || self.is_numeric() || roles > 1) {
            "`position` takes no other option: the world gives its range and precision"
        } else if (self.parent || self.tier.is_some()) && (hidden_or_cold || self.is_numeric() || roles > 1) {
            "`parent` and `tier` take no other option: each says who gets the field, and how"
        } else if self.layer && (self.owner || self.unsent) {
            "clients need every entity's `layer`, so it cannot be `owner` or `unsent`"
        } else if self.unsent && (self.owner || self.cold) {
            "an `unsent` field goes to nobody, so it cannot be `owner` or `cold`"
        } else if hidden_or_cold && self.precision_bits.is_some() {
            "`precision_bits` has no effect: `owner`, `unsent` and `cold` fields are exact"
        } else {
            return Ok(());
        };
        Err(Error::new(self.span, problem))
    }

    pub fn name(&self) -> String {
        self.member.to_token_stream().to_string()
    }

    /// Whether everyone in view gets it, as a delta, whenever it changes.
    pub fn is_hot(&self) -> bool {
        self.is_in_snapshots() && !(self.position || self.owner || self.cold)
    }

    /// Whether snapshots carry it. A field with a tier travels in messages.
    pub fn is_in_snapshots(&self) -> bool {
        !self.unsent && self.tier.is_none()
    }

    pub fn is_numeric(&self) -> bool {
        self.range.is_some() || self.precision_bits.is_some()
    }

    /// A constant `Quantiser` with the declared range and precision.
    pub fn quantiser(&self) -> TokenStream {
        let ty = &self.ty;
        let range = self.range.as_ref().map_or(quote!(None), |(low, high)| quote!(Some((#low, #high))));
        let precision = self.precision_bits.as_ref().map_or(quote!(None), |bits| quote!(Some(#bits)));
        quote_spanned!(self.span=> ::tickmesh_sim::schema::Quantiser::new::<#ty>(#range, #precision))
    }

    /// The quantiser of the value that the simulation holds, if it has one.
    fn stored(&self) -> Option<TokenStream> {
        let quantiser = self.quantiser();
        self.is_numeric().then(|| match self.usage {
            Usage::Data => quote!((const { #quantiser })),
            Usage::State => quote!((const { #quantiser.exact() })),
        })
    }

    /// The field's type as `Data`, so that an error about the trait is shown at the type.
    pub fn as_data(&self) -> TokenStream {
        let ty = &self.ty;
        quote_spanned!(ty.span()=> <#ty as ::tickmesh_sim::Data>)
    }

    pub fn max_bits(&self) -> TokenStream {
        let (ty, data) = (&self.ty, self.as_data());
        self.stored().map_or(quote!(#data::MAX_BITS), |stored| quote!(#stored.packed_bits::<#ty>()))
    }

    /// Packs the reference `value` into `out`.
    pub fn pack(&self, value: &TokenStream) -> TokenStream {
        let (ty, data) = (&self.ty, self.as_data());
        self.stored()
            .map_or(quote!(#data::pack(#value, out);), |stored| quote!(#stored.pack::<#ty>(#value, out);))
    }

    /// An expression that reads the field from `input`.
    pub fn unpack(&self) -> TokenStream {
        let (ty, data) = (&self.ty, self.as_data());
        self.stored().map_or(quote!(#data::unpack(input)?), |stored| quote!(#stored.unpack::<#ty>(input)?))
    }

    pub fn conform(&self, value: &TokenStream) -> TokenStream {
        let (ty, data) = (&self.ty, self.as_data());
        self.stored().map_or(quote!(#data::conform(#value)), |stored| quote!(#stored.conform::<#ty>(#value)))
    }

    /// An expression for the field's reflected `Type`.
    pub fn reflect(&self) -> TokenStream {
        let (ty, data) = (&self.ty, self.as_data());
        self.stored().map_or(quote!(#data::reflect()), |stored| quote!(#stored.reflect::<#ty>()))
    }

    /// Appends one line about the field to the schema text `out`.
    pub fn describe(&self) -> TokenStream {
        let flags = [
            (self.position, " position"),
            (self.owner, " owner"),
            (self.unsent, " unsent"),
            (self.cold, " cold"),
            (self.layer, " layer"),
            (self.parent, " parent"),
        ];
        let flags: String = flags.iter().filter(|(set, _)| *set).map(|(_, word)| *word).collect();
        let (label, data) = (format!("{}{flags}: ", self.name()), self.as_data());
        let (quantiser, tier) = (self.is_numeric().then(|| self.quantiser()).into_iter(), self.tier.iter());
        quote! {
            out.push_str(#label);
            #data::describe(out);
            #((const { #quantiser }).describe(out);)*
            #(out.push_str(&::std::format!(" tier {}", #tier));)*
            out.push('\n');
        }
    }

    /// An item that fails to compile, at the field, unless `condition` holds.
    pub fn require(&self, condition: &TokenStream, problem: &str) -> TokenStream {
        let message = format!("field `{}` {problem}", self.name());
        quote_spanned!(self.span=> const _: () = if !(#condition) { ::core::panic!(#message) };)
    }
}

fn parse_range(range: ExprRange) -> syn::Result<(Expr, Expr)> {
    match (&range.start, &range.limits, &range.end) {
        (Some(low), RangeLimits::Closed(_), Some(high)) => Ok((*low.clone(), *high.clone())),
        _ => Err(Error::new_spanned(range, "write both ends, inclusive and in whole units: `0..=100`")),
    }
}

/// The saturating sum of constant bit counts.
pub fn sum_bits(counts: impl Iterator<Item = TokenStream>) -> TokenStream {
    quote!(0usize #(.saturating_add(#counts))*)
}
