use syn::{Attribute, Data, DeriveInput, Error, Fields, Ident, LitStr, Member, Path, Result, Type};

use super::Kind;
use crate::{names, options};

pub struct Event<'a> {
    pub ident: &'a Ident,
    pub name: LitStr,
    /// Present exactly for integration events.
    pub topic: Option<LitStr>,
    pub optional: bool,
    pub key_prefix: Option<LitStr>,
    pub upcasts: Option<Path>,
    pub codec: Option<Path>,
    /// The struct, or each variant of the enum.
    pub shapes: Vec<Shape<'a>>,
}

pub struct Shape<'a> {
    pub variant: Option<&'a Ident>,
    pub key: Vec<KeyField<'a>>,
    /// The one field of a tuple variant that marks no key. If that is an event, its key is the variant's.
    pub wrapped: Option<&'a Type>,
}

pub struct KeyField<'a> {
    pub member: Member,
    pub ty: &'a Type,
}

impl<'a> Event<'a> {
    pub fn parse(input: &'a DeriveInput, kind: Kind) -> Result<Self> {
        if let Some(parameter) = input.generics.params.first() {
            let message = "an event is read back by its name alone, so it cannot be generic or borrow: \
                           use concrete, owned types";
            return Err(Error::new_spanned(parameter, message));
        }
        let (mut name, mut topic, mut optional, mut upcasts, mut codec) = (None, None, None, None, None);
        let (mut key_prefix, mut unversioned) = (None, None);
        for attribute in ours(&input.attrs) {
            attribute.parse_nested_meta(|meta| {
                match &*meta.path.get_ident().map(Ident::to_string).unwrap_or_default() {
                    "name" => options::once(&meta, &mut name, options::string(&meta, "name = \"orders.placed.v1\"")?),
                    "topic" if kind == Kind::Domain => Err(meta.error(
                        "a domain event is never published: derive `IntegrationEvent` instead, or remove `topic`",
                    )),
                    "topic" => options::once(&meta, &mut topic, options::string(&meta, "topic = \"orders\"")?),
                    "optional" => options::flag(&meta, &mut optional),
                    "unversioned" => options::flag(&meta, &mut unversioned),
                    "key_prefix" => options::once(&meta, &mut key_prefix, options::string(&meta, "key_prefix = \"order\"")?),
                    "upcasts" => options::once(&meta, &mut upcasts, options::path(&meta, "upcasts = OrderPlacedV1")?),
                    "codec" => options::once(&meta, &mut codec, options::path(&meta, "codec = Protobuf")?),
                    "key" => Err(meta.error("mark the key on its field: `#[event(key)] order_id: Uuid`")),
                    "version" => Err(meta.error("the version is the end of the name: `name = \"orders.placed.v2\"`")),
                    _ => Err(meta.error("unknown option: expected `name`, `topic`, `key_prefix`, `optional`, `unversioned`, `upcasts` or `codec`")),
                }
            })?;
        }
        let name = name.ok_or_else(|| {
            Error::new_spanned(&input.ident, "an event needs a name: add `#[event(name = \"orders.placed.v1\")]`")
        })?;
        match (unversioned, &upcasts) {
            (None, _) => names::event(&name)?,
            (Some(()), None) => names::foreign_event(&name)?,
            (Some(()), Some(older)) => {
                return Err(Error::new_spanned(older, "an unversioned event has no earlier version: remove `upcasts`"));
            }
        }
        let shapes = shapes(input)?;
        if let Some(prefix) = &key_prefix {
            names::short(prefix, "a key's prefix")?;
            if shapes.iter().all(|shape| shape.key.is_empty()) {
                return Err(Error::new(
                    prefix.span(),
                    "there is no key to put this before: mark a field with `#[event(key)]`",
                ));
            }
        }
        topic.iter().try_for_each(names::topic)?;
        let topic = (kind == Kind::Integration).then(|| topic.unwrap_or_else(|| name.clone()));
        let optional = optional.is_some();
        Ok(Self { ident: &input.ident, name, topic, optional, key_prefix, upcasts, codec, shapes })
    }
}

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("event"))
}

fn shapes(input: &DeriveInput) -> Result<Vec<Shape<'_>>> {
    let variants = match &input.data {
        Data::Struct(data) => return Ok(vec![Shape { variant: None, key: key(&data.fields)?, wrapped: None }]),
        Data::Union(data) => return Err(Error::new_spanned(data.union_token, "an event is a struct or an enum")),
        Data::Enum(data) => &data.variants,
    };
    let mut shapes = Vec::new();
    for variant in variants {
        if let Some(attribute) = ours(&variant.attrs).next() {
            let message = "an enum is one event: put options on the enum, and `#[event(key)]` on fields";
            return Err(Error::new_spanned(attribute, message));
        }
        let key = key(&variant.fields)?;
        let is_wrapper =
            key.is_empty() && matches!(&variant.fields, Fields::Unnamed(fields) if fields.unnamed.len() == 1);
        let wrapped = if is_wrapper { variant.fields.iter().next().map(|field| &field.ty) } else { None };
        shapes.push(Shape { variant: Some(&variant.ident), key, wrapped });
    }
    let keyed = shapes.iter().any(|shape| !shape.key.is_empty());
    match shapes.iter().find(|shape| keyed && shape.key.is_empty() && shape.wrapped.is_none()) {
        None => Ok(shapes),
        Some(shape) => Err(Error::new_spanned(
            shape.variant,
            "other variants have a key, so this one would be out of order: mark a field with `#[event(key)]`",
        )),
    }
}

fn key(fields: &Fields) -> Result<Vec<KeyField<'_>>> {
    let mut key = Vec::new();
    for (field, member) in fields.iter().zip(fields.members()) {
        let mut marked = None;
        for attribute in ours(&field.attrs) {
            attribute.parse_nested_meta(|meta| {
                if !meta.path.is_ident("key") || meta.input.peek(syn::Token![=]) {
                    return Err(meta.error("a field takes only `#[event(key)]`"));
                }
                options::once(&meta, &mut marked, ())
            })?;
        }
        key.extend(marked.map(|()| KeyField { member, ty: &field.ty }));
    }
    Ok(key)
}
