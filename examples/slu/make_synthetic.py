"""Write the synthetic flight-query corpus: templates filled at random, laid out like the ATIS files."""

import argparse
import random
from pathlib import Path

SEED = 2016
QUERIES = {"train": 1800, "test": 300}
# ATIS's sizes. The lists are padded to them, so that one config serves both corpora.
LIST_SIZES = {"query": 943, "intent": 26, "slots": 129}

# Fillers by the last part of a slot's name.
VALUES = {
    "city_name": "boston|denver|seattle|new york|dallas|atlanta|miami|chicago|san francisco|los angeles|phoenix|houston"
    "|salt lake city|st. louis|las vegas|detroit|memphis|toronto|san diego|kansas city|orlando|portland|new orleans",
    "day_name": "monday|tuesday|wednesday|thursday|friday|saturday|sunday",
    "month_name": "january|february|march|april|may|june|july|august|september|october|november|december",
    "day_number": "first|second|third|fifth|ninth|twelfth|twentieth|twenty first|twenty third|thirtieth",
    "period_of_day": "morning|afternoon|evening|night",
    "time_relative": "before|after|around",
    "time": "6 am|8 am|10 am|noon|2 pm|5 pm|7 pm|9 pm|11 o'clock|midnight",
    "airline_name": "delta|united|american airlines|alaska airlines|southwest|air canada|frontier",
    "cost_relative": "cheapest|least expensive|most expensive|lowest priced",
    "fare_amount": "100 dollars|200 dollars|350 dollars|500 dollars|1000 dollars",
    "class_type": "first class|business class|economy|coach",
    "round_trip": "round trip|one way",
    "flight_stop": "nonstop|direct|connecting",
    "meal_description": "breakfast|lunch|dinner",
    "transport_type": "taxi|rental car|limousine|train",
}

# <name> is replaced by one of that phrase's forms, and {slot} by a value, which gets the slot's label.
PHRASES = {
    "ask": "show me|list|please find|i need|are there any|i would like|give me|what are the",
    "route": "from {fromloc.city_name} to {toloc.city_name}|from {fromloc.city_name} to {toloc.city_name}"
    "|between {fromloc.city_name} and {toloc.city_name}|to {toloc.city_name} from {fromloc.city_name}"
    "|from {fromloc.city_name} to {toloc.city_name} via {stoploc.city_name}|out of {fromloc.city_name}"
    "|into {toloc.city_name}",
    "date": "||on {depart_date.day_name}|on {depart_date.month_name} {depart_date.day_number}"
    "|arriving on {arrive_date.day_name}",
    "time": "|||in the {depart_time.period_of_day}|leaving {depart_time.time_relative} {depart_time.time}"
    "|arriving {arrive_time.time_relative} {arrive_time.time}|that land in the {arrive_time.period_of_day}",
    "kind": "||||{flight_stop}|{class_type}|{round_trip}|{cost_relative}|{airline_name}|{depart_time.period_of_day}",
    "extra": "|||||on {airline_name}|serving {meal_description}|under {fare_amount}",
}
TEMPLATES = {
    "flight": "<ask> <kind> flights <route> <date> <time> <extra>|<kind> flights <route> <date> <time>"
    "|i want to fly <route> <date> <time> <extra>|<ask> <kind> flights <date> <route> <extra>",
    "airfare": "<ask> <kind> fares <route> <date> <extra>|how much is a <kind> ticket <route> <date>",
    "airline": "which airlines fly <route> <date> <time>|who has <kind> flights <route>",
    "flight_time": "when do <kind> flights <route> leave <date>|<ask> departure times <route> <date>",
    "ground_service": "<ask> ground transportation in {city_name} <date>|can i get a {transport_type} in {city_name}",
    "aircraft": "what aircraft does {airline_name} use <route> <time>",
    "meal": "what meals come with <kind> flights <route> <time>",
}
INTENT_WEIGHTS = [12, 3, 2, 1, 2, 1, 1]


def expand(forms: str, rng: random.Random) -> list[tuple[str, str]]:
    """The words and slot labels of one of the forms."""
    words = []
    for token in rng.choice(forms.split("|")).split():
        name = token[1:-1]
        if token.startswith("<"):
            words += expand(PHRASES[name], rng)
        elif token.startswith("{"):
            value = rng.choice(VALUES[name.split(".")[-1]].split("|"))
            words += [(word, f"{'I' if i else 'B'}-{name}") for i, word in enumerate(value.split())]
        else:
            words.append((token, "O"))
    return words


def make_query(rng: random.Random) -> dict[str, list[str]]:
    (intent,) = rng.choices(list(TEMPLATES), INTENT_WEIGHTS)
    words, slots = zip(("BOS", "O"), *expand(TEMPLATES[intent], rng), ("EOS", "O"))
    return {"query": list(words), "intent": [intent], "slots": list(slots)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="folder (default: the script's)")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)

    rng = random.Random(SEED)
    queries = {split: [make_query(rng) for _ in range(count)] for split, count in QUERIES.items()}
    index = {}
    for column, size in LIST_SIZES.items():
        names = sorted({name for split in queries.values() for query in split for name in query[column]})
        names += [f"unused{i}" for i in range(len(names), size)]
        index[column] = {name: i for i, name in enumerate(names)}
        (folder / f"synthetic.{column}.wl").write_text("\n".join(names) + "\n", newline="\n")

    for split, rows in queries.items():
        with (folder / f"synthetic.{split}.ctf").open("w", newline="\n") as file:
            for number, query in enumerate(rows):
                for step in range(len(query["query"])):
                    fields = [
                        f"|S{stream} {index[column][names[step]]}:1"
                        for stream, (column, names) in enumerate(query.items())
                        if step < len(names)
                    ]
                    print(number, *fields, sep="\t", file=file)


if __name__ == "__main__":
    main()
