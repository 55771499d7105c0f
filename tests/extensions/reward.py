def per_token(group, limit):
    return [each.correct - 0.01 * each.tokens for each in group]
