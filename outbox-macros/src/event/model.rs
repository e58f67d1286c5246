use syn::{Attribute, Data, DeriveInput, Error, Fields, Ident, LitStr, Member, Path, Result, Type};

use super::Kind;
use crate::{names, options};

pub struct Event<'a> {
    pub ident: &'a Ident,
    pub name: LitStr,
    /// Present exactly for integration events.
    pub topic: Option<LitStr>,
    pub optional: bool,
    pub upcasts: Option<Path>,
    pub codec: Option<Path>,
    /// The struct, or each variant of the enum.
    pub shapes: Vec<Shape<'a>>,
}

pub struct Shape<'a> {
    pub variant: Option<&'a Ident>,
    pub key: Vec<KeyField<'a>>,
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
        for attribute in ours(&input.attrs) {
            attribute.parse_nested_meta(|meta| {
                match &*meta.path.get_ident().map(Ident::to_string).unwrap_or_default() {
                    "name" => options::once(&meta, &mut name, options::string(&meta, "name = \"orders.placed.v1\"")?),
                    "topic" if kind == Kind::Domain => Err(meta.error(
                        "a domain event is never published: derive `IntegrationEvent` instead, or remove `topic`",
                    )),
                    "topic" => options::once(&meta, &mut topic, options::string(&meta, "topic = \"orders\"")?),
                    "optional" if meta.input.peek(syn::Token![=]) => Err(meta.error("write `optional` with no value")),
                    "optional" => options::once(&meta, &mut optional, ()),
                    "upcasts" => options::once(&meta, &mut upcasts, options::path(&meta, "upcasts = OrderPlacedV1")?),
                    "codec" => options::once(&meta, &mut codec, options::path(&meta, "codec = Protobuf")?),
                    "key" => Err(meta.error("mark the key on its field: `#[event(key)] order_id: Uuid`")),
                    "version" => Err(meta.error("the version is the end of the name: `name = \"orders.placed.v2\"`")),
                    _ => Err(meta.error("unknown option: expected `name`, `topic`, `optional`, `upcasts` or `codec`")),
                }
            })?;
        }
        let name = name.ok_or_else(|| {
            Error::new_spanned(&input.ident, "an event needs a name: add `#[event(name = \"orders.placed.v1\")]`")
        })?;
        names::event(&name)?;
        topic.iter().try_for_each(names::topic)?;
        let topic = (kind == Kind::Integration).then(|| topic.unwrap_or_else(|| name.clone()));
        let optional = optional.is_some();
        Ok(Self { ident: &input.ident, name, topic, optional, upcasts, codec, shapes: shapes(input)? })
    }
}

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("event"))
}

fn shapes(input: &DeriveInput) -> Result<Vec<Shape<'_>>> {
    let variants = match &input.data {
        Data::Struct(data) => return Ok(vec![Shape { variant: None, key: key(&data.fields)? }]),
        Data::Union(data) => return Err(Error::new_spanned(data.union_token, "an event is a struct or an enum")),
        Data::Enum(data) => &data.variants,
    };
    let mut shapes = Vec::new();
    for variant in variants {
        if let Some(attribute) = ours(&variant.attrs).next() {
            let message = "an enum is one event: put options on the enum, and `#[event(key)]` on fields";
            return Err(Error::new_spanned(attribute, message));
        }
        shapes.push(Shape { variant: Some(&variant.ident), key: key(&variant.fields)? });
    }
    let keyed = shapes.iter().any(|shape| !shape.key.is_empty());
    match shapes.iter().find(|shape| keyed && shape.key.is_empty()) {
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
