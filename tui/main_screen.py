"""The main screen's keys: which apply now, and what each does."""

from textual.binding import Binding

from tui import actions
from tui.dialogs import PageDialog
from tui.input_line import InputLine
from tui.keys import CHANGING, KEYS, help_page, verb
from tui.layout import MainLayout
from tui.palette import Command
from tui.views import VIEWS
from tui.views.report import ReportView

ON_A_PLAN = {"approve": actions.approve, "reject": actions.reject, "rollback": actions.roll_back}
ON_AN_INTENT = {"why": actions.show_why, "yaml": actions.show_yaml, "edit": actions.edit, "delete": actions.delete}


class MainScreen(MainLayout):
    BINDINGS = [
        *KEYS,
        *(
            Binding(str(key % 10), f"view({view.NAME!r})", show=False, priority=True)
            for key, view in enumerate(VIEWS, 1)
        ),
    ]
    _hinted: list[str] = []

    def why_unavailable(self, action: str) -> str | None:
        """Why the action does not apply now."""
        view, mode = self.view, self.session.status.mode if self.session.status else ""
        if action in CHANGING and self.session.read_only:
            cause = "this token is a viewer's" if self.session.role == "viewer" else "it was started with --read-only"
            return f"The console changes nothing: {cause}."
        if action in ON_A_PLAN:
            return actions.why_unavailable(view.plan, action) if view.plan else "Choose a plan first: 3 lists them."
        if action == "span" and isinstance(view, ReportView):
            return None
        if (action in ON_AN_INTENT or action == "span") and not (action in view.ACTIONS and view.intent):
            return "Choose an intent in the intents view first: 2 opens it."
        if (action == "freeze" and mode == "frozen") or (action == "resume" and mode not in ("frozen", "holding")):
            return f"The planner's mode is {mode or 'not known yet'}."
        return None

    def allows(self, action: str) -> bool:
        return self.why_unavailable(action) is None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not isinstance(self.focused, InputLine) and self.allows(
            str(parameters[0]) if action == "chosen" else action
        )

    def on_idle(self) -> None:
        if (hinted := [key.action for key in KEYS if self.allows(verb(key))]) != self._hinted:
            self._hinted = hinted
            self.refresh_bindings()

    def explain(self, pressed: str) -> None:
        """A key that does not apply has no hint, and says why if it is pressed all the same."""
        for key in KEYS:
            if (
                key.key == pressed
                and not isinstance(self.focused, InputLine)
                and (why := self.why_unavailable(verb(key)))
            ):
                self.session.notify(why, "yellow")

    def action_view(self, name: str) -> None:
        self.open(name)

    def action_go(self, view: str, row: str) -> None:
        self.open(view)
        self.view.set_filter("")
        self.view.table.select(row)

    def action_back(self) -> None:
        if self.view.query_words:
            self.view.set_filter("")
        else:
            self.open("live")

    def action_state(self) -> None:
        self.enter_line(self.sentence)

    def action_filter(self) -> None:
        self.filter.put(self.view.query_words)
        self.enter_line(self.filter)

    def action_palette(self) -> None:
        self.palette.open(self._commands())
        self.enter_line(self.palette)

    def action_help(self) -> None:
        usable = [key for key in KEYS if not (self.session.read_only and verb(key) in CHANGING)]
        keys = {self._shown(key): key.tooltip for key in usable}
        self.app.push_screen(PageDialog("Keys", help_page(keys, len(VIEWS))))

    def action_chosen(self, action: str) -> None:
        if action in ON_A_PLAN and (plan := self.view.plan):
            ON_A_PLAN[action](self.session, plan)
        elif action in ON_AN_INTENT and (intent := self.view.intent):
            ON_AN_INTENT[action](self.session, intent)

    def action_span(self) -> None:
        self.view.next_span()
        self.view.poller.refresh()

    def action_reload(self) -> None:
        self.view.poller.refresh()

    def action_new(self) -> None:
        actions.new(self.session)

    def action_freeze(self) -> None:
        actions.freeze(self.session)

    def action_resume(self) -> None:
        actions.resume(self.session)

    def _shown(self, key: Binding) -> str:
        return " ".join(self.app.get_key_display(key.with_key(name)) for name in key.key.split(","))

    def _commands(self) -> list[Command]:
        commands = [Command(name, view.ABOUT, f"view({name!r})") for name, view in self.views.items()]
        commands += [
            Command(key.description, f"{key.tooltip} ({self._shown(key)})", key.action)
            for key in KEYS
            if self.allows(verb(key)) and key.action not in ("palette", "back")
        ]
        for intent in self.session.status.intents if self.session.status else []:
            go = f"go('intents', {f'0/{intent.name}'!r})"
            commands.append(Command(intent.name, f"Go to this intent, which is {intent.state}", go))
        return commands
