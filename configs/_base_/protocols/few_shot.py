# Four kinds of episode, and ten folds of each.
episode = dict(ways=5, shots=10)
folds = 10
keep_repeats = False
cases = {
    f"{ways}way_{shots}shot": dict(episode=dict(ways=ways, shots=shots))
    for ways in (5, 10)
    for shots in (10, 20)
}
