def checked_words(scorer, labelled, examples):
    return [None] * len(examples)
