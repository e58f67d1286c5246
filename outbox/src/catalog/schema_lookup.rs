//! Finds an event's schemas if it has them. Method lookup tries `SchemaLookup<E>` before `&SchemaLookup<E>`.

use std::marker::PhantomData;

use schemars::{JsonSchema, generate::SchemaSettings};

use super::Shape;

pub struct SchemaLookup<E>(PhantomData<E>);

impl<E> SchemaLookup<E> {
    pub const NEW: Self = Self(PhantomData);
}

pub trait WithSchema {
    fn shape(&self) -> Option<Shape>;
}

impl<E: JsonSchema> WithSchema for SchemaLookup<E> {
    fn shape(&self) -> Option<Shape> {
        let settings = || SchemaSettings::draft07().with(|settings| settings.meta_schema = None);
        let schema = |settings: SchemaSettings| settings.into_generator().into_root_schema_for::<E>().to_value();
        Some(Shape { writes: schema(settings().for_serialize()), reads: schema(settings().for_deserialize()) })
    }
}

pub trait WithoutSchema {
    fn shape(&self) -> Option<Shape> {
        None
    }
}

impl<E> WithoutSchema for &SchemaLookup<E> {}
