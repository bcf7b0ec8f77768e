"""From what a user passes as `family` to a model."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.likelihoods import links
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Gaussian, Glm, NegativeBinomial, Tweedie
from ssppy.options import check_choice, check_range

# R's name: statsmodels' name, and the default link.
_FAMILIES = {
    "binomial": ("Binomial", "logit"),
    "quasibinomial": ("Binomial", "logit"),
    "poisson": ("Poisson", "log"),
    "quasipoisson": ("Poisson", "log"),
    "Gamma": ("Gamma", "inverse"),
    "gaussian": ("Gaussian", "identity"),
    "inverse.gaussian": ("InverseGaussian", "1/mu^2"),
    "tweedie": ("Tweedie", "log"),
    "negative.binomial": ("NegativeBinomial", "log"),
}
_VARIANCE_POWERS = {"poisson": 1.0, "quasipoisson": 1.0, "Gamma": 2.0, "inverse.gaussian": 3.0}
_PARAMETERS = {"tweedie": ["var.power", "link.power", "link"], "negative.binomial": ["theta", "link"]}


def glm_for(family: Any) -> Glm:
    """From R's spelling, such as "poisson" or "binomial(link = 'probit')", or from a statsmodels family."""
    return _from_text(family) if isinstance(family, str) else _from_statsmodels(family)


def _model(name: str, link: links.Link, parameter: Any = None) -> Glm:
    if name == "tweedie":
        power = check_range("The variance power of tweedie()", parameter, 0, np.inf, "[)")
        return Tweedie(name, link, power) if power else Gaussian("gaussian", link)
    if name == "negative.binomial":
        if parameter is None:
            return NegativeBinomial(name, link, 1.0, estimates_theta=True)
        return NegativeBinomial(name, link, check_range("theta of negative.binomial()", parameter, 0, np.inf, "()"))
    if name in _VARIANCE_POWERS:
        return Tweedie(name, link, _VARIANCE_POWERS[name])
    return (Gaussian if name == "gaussian" else Binomial)(name, link)


def _from_text(text: str) -> Glm:
    call = re.fullmatch(r"\s*(?:\w+::)?([\w.]+)\s*(?:\((.*)\))?\s*", text, re.DOTALL)
    name = check_choice("family", call[1] if call else text, _FAMILIES)
    names, given = _PARAMETERS.get(name, ["link"]), dict[str, Any]()
    for argument in filter(str.strip, ((call and call[2]) or "").split(",")):
        key, _, value = (part.strip(" \t\n'\"") for part in argument.rpartition("="))
        key = key.replace("_", ".") or next((each for each in names if each not in given), value)
        is_number = re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", value)
        given[check_choice(f"An argument of {name}()", key, names)] = float(value) if is_number else value
    link = links.link_named(check_choice("The link", given.get("link", _FAMILIES[name][1]), links.NAMES))
    if power := given.get("link.power"):
        link = links.PowerLink(check_range("link.power", power, -np.inf, np.inf, "()"))
    model = _model(name, link, given.get(names[0]))
    return replace(model, estimates_dispersion="theta" in given) if isinstance(model, NegativeBinomial) else model


def _from_statsmodels(family: Any) -> Glm:
    from statsmodels.genmod import families

    family = family() if isinstance(family, type) and issubclass(family, families.Family) else family
    for name, (theirs, _) in _FAMILIES.items():
        if isinstance(family, getattr(families, theirs)):
            parameter = 1 / family.alpha if name == "negative.binomial" else getattr(family, "var_power", None)
            return _model(name, links.from_statsmodels(family.link), parameter)
    raise SsppyError(f"family must be one of {list(_FAMILIES)} or a statsmodels family, not {family!r}.")
