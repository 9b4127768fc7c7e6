"""The fields that choose a response's distribution, shared by every kind that has one."""

from typing import Annotated, Literal

from pydantic import Field

from core.errors import InputError, quoted
from core.formula.tree import Call, Chain, Constant, Name, Node
from core.levels import label
from core.likelihoods.family import ExponentialFamily, Family
from core.likelihoods.links import LINKS, LOG
from core.likelihoods.registry import FAMILIES
from core.likelihoods.zeros import WithZeros, ZeroForm
from core.models.regression.outcomes.categories import MOST_CATEGORIES, MultinomialOutcome, OrdinalOutcome
from core.models.regression.outcomes.family import FamilyOutcome
from core.models.regression.outcomes.outcome import Outcome
from core.models.regression.outcomes.response import ResponseReader
from core.spec import ColumnName, FormulaText, Spec, one_of

CATEGORY_LINKS = {"ordinal": ("logit", "probit", "cloglog", "cauchit"), "multinomial": ("logit",)}
FamilyName = one_of([*FAMILIES, *CATEGORY_LINKS])
LinkName = one_of(LINKS)


class FamilyChoice(Spec):
    formula: FormulaText = Field(examples=["y ~ x + s(z)"])
    """The response and the terms of `mu`, in R's notation."""
    family: FamilyName = "gaussian"  # type: ignore[valid-type]
    link: LinkName | None = None  # type: ignore[valid-type]
    """The link of `mu`, in place of the family's own."""
    parameters: dict[str, FormulaText] | None = Field(default=None, examples=[{"sigma": "~ s(x)"}])
    """Formulas for the family's other parameters."""
    zeros: ZeroForm | None = None
    """Adds the parameter `zi`: the probability of a structural zero, or for a hurdle of any zero."""
    exposure: ColumnName | None = None
    """The time or size over which each row was observed. `mu` is proportional to it."""
    exposure_scales: Annotated[list[Literal["sigma", "zi"]], Field(min_length=1, max_length=2)] | None = None
    """Further parameters that the exposure scales, as they do in a sum of independent units."""
    levels: Annotated[list[str | bool | float], Field(min_length=2, max_length=MOST_CATEGORIES)] | None = None
    """The order of an ordinal or multinomial response. A multinomial's first level is its reference."""

    def chosen_family(self) -> Family:
        """The one place where the family, its link and its zeros combine."""
        if self.family in CATEGORY_LINKS:
            raise InputError(f"The family {self.family} cannot be used in this model.", field="family")
        if self.levels:
            raise InputError("'levels' only applies to the families ordinal and multinomial.", field="levels")
        family = FAMILIES[self.family](self.link)
        self._check_link(family.parameters[0].link.name, *family.links)
        if self.zeros is None:
            return family
        if refusal := family.refusal_of_zeros(self.zeros):
            raise InputError(f"The family {self.family} cannot have these zeros: {refusal}.", field="zeros")
        is_scaled = "zi" in (self.exposure_scales or ())
        return WithZeros(self.link, base=family, form=self.zeros, zeros_scale_with_exposure=is_scaled)

    def outcome(self, response: Node) -> Outcome:
        if self.family in CATEGORY_LINKS:
            return self._category_outcome(response)
        family = self.chosen_family()
        is_glm = isinstance(family, ExponentialFamily) and not (self.parameters or self.exposure_scales)
        return FamilyOutcome(family, ResponseReader(response), is_glm)

    def exposure_offsets(self) -> dict[str, Node]:
        """What the exposure adds to each parameter's predictor."""
        if self.exposure is None:
            if self.exposure_scales:
                raise InputError("'exposure_scales' needs a column in 'exposure'.", field="exposure_scales")
            return {}
        family = self.chosen_family() if self.family in FAMILIES else None
        if family is None or family.parameters[0].exposure_power is None or family.model_links[0] is not LOG:
            message = "An exposure needs a family of totals with the log link, such as poisson. Or write an offset()."
            raise InputError(message, field="exposure")
        powers, offsets = {each.name: each.exposure_power for each in family.parameters}, dict[str, Node]()
        logarithm = Call("log", (Name(self.exposure, backticked=True),), (None,))
        for name in (*family.rates, *(self.exposure_scales or ())):
            if (power := powers.get(name)) is None:
                cause = "has no rule for how an exposure scales" if name in powers else "has no parameter"
                raise InputError(f"This {self.family} model {cause} '{name}'. Remove it.", field="exposure_scales")
            offsets[name] = (
                logarithm if power == 1 else Chain((Constant(float(power), f"{power:g}"), logarithm), ("*",))
            )
        return offsets

    def _category_outcome(self, response: Node) -> Outcome:
        self._check_link(*CATEGORY_LINKS[self.family])
        if self.zeros:
            raise InputError(f"The family {self.family} has categories, and so no zeros to model.", field="zeros")
        order = [label(level) for level in self.levels] if self.levels else None
        if order and (repeated := {level for level in order if order.count(level) > 1}):
            raise InputError(f"'levels' has {quoted(sorted(repeated))} more than once.", field="levels")
        if self.family == "multinomial":
            return MultinomialOutcome(response, order, [])
        return OrdinalOutcome(response, order, [], self.link or "logit", has_shift=bool(self.parameters))

    def _check_link(self, *allowed: str) -> None:
        if self.link not in (None, *allowed):
            message = f"The family {self.family} has no link '{self.link}'."
            raise InputError(f"{message} Choose from {quoted(dict.fromkeys(allowed))}.", field="link")
