"""All that a robot can say about itself without touching its device."""

from dataclasses import dataclass

from .failure import Failure
from .tool import Json, Tool


@dataclass(frozen=True)
class Manifest:
    key: str
    # The name, description, type and provider.
    profile: Json
    tools: dict[str, Tool]
    is_simulated: bool
    is_adopted: bool
    # Whether the kit opens the link to the device.
    has_connection: bool
    # The longest that a stop may take to be confirmed, in seconds.
    time_to_rest: float

    @property
    def state_uri(self) -> str:
        # A URI's scheme has no underscore, and SDKs make it lower case.
        return f"{self.key.replace('_', '-').lower()}://state"

    @property
    def can_check(self) -> bool:
        return not self.is_adopted

    def metadata(self) -> Json:
        prefix = f"{self.key}_"
        # An adopted server's event loop can be blocked, and its stop may work only once it serves.
        own = [] if self.is_adopted else ["responsive", "unclean_start", "check"]
        return self.profile | {
            "prefix": prefix if all(name.startswith(prefix) for name in self.tools) else "",
            "simulated": self.is_simulated,
            "capabilities": ["confirmed_stop", "rest_on_exit", "lifeline", *own],
            "rest_timeout_ms": round(1000 * self.time_to_rest),
        }

    def description(self) -> Json:
        tools = self.tools.values()
        examples = [{"name": it.name, "arguments": it.example} for it in tools if it.example is not None]
        definitions = [tool.definition(self.is_simulated) for tool in tools]
        return {"metadata": self.metadata(), "tools": definitions} | (
            {"example": examples[0]} if examples else {}
        )

    def find(self, name: object) -> Tool:
        if isinstance(name, str) and name in self.tools:
            return self.tools[name]
        raise Failure.not_sent(f"Unknown tool: '{str(name)[:64]}'; this robot has {', '.join(self.tools)}")

    def amend_greeting(self, result: Json) -> None:
        capabilities = result.setdefault("capabilities", {})
        capabilities["experimental"] = (capabilities.get("experimental") or {}) | {
            "fleet/robot": self.metadata()
        }
        capabilities["resources"] = (capabilities.get("resources") or {}) | {"subscribe": True}

    def amend_tools(self, result: Json) -> None:
        """A tool that the server gained after it was adopted is unguarded, and so left out."""
        listed = [(self.tools[it["name"]], it) for it in result["tools"] if it["name"] in self.tools]
        if not result.get("nextCursor"):
            listed += [(tool, None) for tool in self.tools.values() if tool.adopted_schema is None]
        result["tools"] = [tool.definition(self.is_simulated, own) for tool, own in listed]
