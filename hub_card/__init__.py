"""The model card's template, installed as `modeling_sea.hub_card`."""
