"""Whether a target is a floor or a cap. Where the words and the model disagree, the operator decides."""

from intent.translate.draft import Claim, Opinion, likeliest
from intent.translate.readers import roles
from intent.translate.scan import lexicon
from intent.translate.scan.lexicon import natural_op
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification
from intent.vocabulary import Op

_OBJECTS = 0.8  # from here on the model's opposite opinion is worth a question
_DECIDES = 0.95  # from here on it decides what the words leave open
_OUTRIGHT = "[<>]=?|at most|at least|between|# (?:to|-) #|no (?:more|less) than"
_DEMANDS = "keep|stays?|remains?|must|needs? to|has to"
_TURNS = f"{lexicon.NEGATION}|{lexicon.VIOLATION}|from(?! @match)|hardly|rarely|if|unless"
_REMARKS = {
    "<=": r"upper (?:bounds|limits)|caps|maximums|not (?:1|#|one|any|a \w+) more|no more(?! than)"
    r"|(?<=, )(?:max|maximum|tops|at most)(?= [.;!]|$)",
    ">=": "lower (?:bounds|limits)|floors|minimums|(?<=, )(?:guaranteed|min|minimum|at least)(?= [.,;!]|$)",
}


def direction(passage: Passage, opinion: Opinion, at: int, meaning: str, earlier: list[Claim]) -> Op:
    if natural := natural_op(meaning):
        return natural
    guess, confidence = likeliest({role: p for role, p in opinion.roles.get(at, {}).items() if role != "context"})
    guessed: Op | None = "<=" if guess == "<=" else ">=" if guess == ">=" else None
    stated = roles.stated_op(passage, at)
    plainly = passage.says(_DEMANDS, passage.before(at)) and not passage.says(_TURNS, passage.sentence(at))
    if stated and (plainly or passage.says(_OUTRIGHT, range(at - 3, at + 3))):
        return stated
    op = stated or _implied(passage, at, meaning, [claim for claim in earlier if claim.at in passage.sentence(at)])
    if op and not (guessed == roles.opposite(op) and confidence > _OBJECTS):
        return op
    if not op and guessed and confidence > _DECIDES:
        return guessed
    if not op and meaning == "throughput" and guessed != "<=":
        return ">="
    raise NeedsClarification(
        f"Is {passage.quote(at)} a floor or a cap? Answer: at least, or at most.",
        passage.answer_template(at, at + 1, "{answer} {}"),
    )


def _implied(passage: Passage, at: int, meaning: str, earlier: list[Claim]) -> Op | None:
    """From a verb, or from the target before it in the sentence."""
    before = passage.before(at)
    listed = passage.is_only(r"(?:of \w+ )?(?:(?:,|and|or|nor) ?)+", before.start, at)
    if earlier and listed and not natural_op(earlier[-1].meaning) and roles.stated_op(passage, earlier[-1].at):
        return earlier[-1].op  # "up to 8 GB and 5 rps"
    needs = passage.says(lexicon.NEEDS, before)
    alike = [claim for claim in earlier if {claim.meaning, meaning} in ({meaning}, {"bandwidth", "link_share"})]
    if alike and not needs and not passage.says("gets?|give", before):
        return alike[-1].op
    return _governing(passage, at) or (">=" if needs else "<=" if passage.says(lexicon.MAY, before) else None)


def _governing(passage: Passage, at: int) -> Op | None:
    """A verb before a list ("cap backup and rsync at 1 Gbps"), or a remark after one ("both upper limits")."""
    sentence = passage.sentence(at)
    targets = [other for other in passage.amounts if other < at and not roles.is_context(passage, other)]
    start = max([sentence.start, *(other + 1 for other in targets)])
    verbs = [cue for cue in passage.cues({"<=": lexicon.AT_MOST, ">=": lexicon.AT_LEAST}) if start <= cue.start < at]
    remarks = [cue for cue in passage.cues(_REMARKS) if at < cue.start < sentence.stop]
    found = verbs[-1:] or remarks
    return None if not found else "<=" if found[0].name == "<=" else ">="
