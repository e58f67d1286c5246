use super::Catalog;

impl Catalog {
    /// The flow from events through handlers to topics, as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        // Names are checked at compile time, so none needs escaping.
        let event =
            |name: &String| format!("e{}", self.events.iter().position(|event| event.name == *name).unwrap_or(0));
        let mut lines = vec!["flowchart LR".to_owned()];
        for (index, entry) in self.events.iter().enumerate() {
            lines.push(format!("e{index}([\"{}\"])", entry.name));
            lines.extend(entry.upcasts.iter().map(|older| format!("{} -. upcast .-> e{index}", event(older))));
            if let Some(topic) = &entry.topic {
                let first = self.events.iter().position(|other| other.topic == entry.topic).unwrap_or(index);
                lines.push(format!("e{index} -.- t{first}[(\"{topic}\")]"));
            }
        }
        let handlers: Vec<_> = self.handlers.iter().enumerate().collect();
        for group in handlers.chunk_by(|(_, a), (_, b)| a.subscriber == b.subscriber) {
            lines.extend(group.first().map(|(index, first)| format!("subgraph s{index} [\"{}\"]", first.subscriber)));
            lines.extend(group.iter().map(|(index, handler)| format!("    h{index}[\"{}\"]", handler.name)));
            lines.push("end".into());
        }
        for (index, handler) in handlers {
            let arrow = handler.batch.map_or("-->".into(), |most| format!("-- up to {most} -->"));
            lines.extend(handler.takes.first().map(|taken| format!("{} {arrow} h{index}", event(taken))));
            let is_watched =
                |name: &&String| handler.watches.iter().any(|pattern| crate::store::matches_pattern(pattern, name));
            let watched = self.events.iter().map(|entry| &entry.name).filter(is_watched);
            lines.extend(watched.map(|name| format!("{} -.-> h{index}", event(name))));
            lines.extend(handler.returns.iter().map(|returned| format!("h{index} --> {}", event(returned))));
        }
        lines.join("\n    ") + "\n"
    }
}
