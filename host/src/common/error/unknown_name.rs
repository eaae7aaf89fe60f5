//! The error message for an unknown name, with a suggestion.

/// Bounds the message length and the cost of the edit distance, since a client chooses the name.
const MAX_NAME_CHARS: usize = 100;

/// Returns a message that there is no `kind` called `name`. The message suggests the entry of
/// `known_names` with the smallest edit distance.
pub fn describe_unknown_name<'a>(
    kind: &str,
    name: &str,
    known_names: impl IntoIterator<Item = &'a str>,
) -> String {
    let name: String = name.chars().take(MAX_NAME_CHARS).collect();
    let lowercase_name = name.to_lowercase();
    let nearest_name = known_names.into_iter().min_by_key(|candidate| {
        let distance = strsim::damerau_levenshtein(&candidate.to_lowercase(), &lowercase_name);
        (distance, *candidate)
    });
    match nearest_name {
        Some(nearest_name) => {
            format!("there is no {kind} {name:?}; the nearest is `{nearest_name}`")
        }
        None => format!("there is no {kind} {name:?}; none is defined"),
    }
}
