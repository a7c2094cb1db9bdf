package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// What is said in a turn that the template needs and the conversation lacks.
const greeting, goAhead, acknowledgement = "Hello.", "Continue.", "Noted."

// placeInstructions joins the instructions at the start, and makes later ones the user's words. They stay where they
// are: at the top, each new one would change the prompt's start and defeat the prefix cache.
func (a *adapter) placeInstructions(messages []jinja.Value) (placed []jinja.Value) {
	if a.can.laterSystem {
		return messages
	}
	for len(messages) > 0 {
		run, rest := cutRun(messages, isInstruction)
		if len(run) == 0 {
			placed, messages = append(placed, messages[0]), messages[1:]
			continue
		}
		words := joinContents(run)
		last, _ := at(placed, -1)
		next, _ := at(rest, 0)
		switch messages = rest; {
		case placed == nil:
			placed = append(placed, newMessage(roleOf(run[0]), words))
		case roleOf(last) == "user":
			set(last, "content", paragraphs(contentOf(last), words))
		case roleOf(next) == "user":
			set(next, "content", paragraphs(words, contentOf(next)))
		case a.findsQueries:
			placed = append(placed, newMessage("user", veil(words)))
		default:
			placed = append(placed, newMessage("user", words))
		}
	}
	return placed
}

// isQuery is the test by which Qwen's templates tell the user's words from quoted results.
func isQuery(message jinja.Value) bool {
	content := strings.TrimSpace(contentOf(message))
	isQuote := strings.HasPrefix(content, resultOpen) && strings.HasSuffix(content, resultClose)
	return roleOf(message) == "user" && !isQuote
}

// openWithUser lets the user speak first, if the template needs that.
func (a *adapter) openWithUser(messages []jinja.Value) []jinja.Value {
	instructions, turns := cutRun(messages, isInstruction)
	switch {
	case len(turns) == 0 && (!a.can.instructionAlone || len(messages) == 0):
		return append(messages, newMessage("user", ""))
	case len(turns) == 0:
		return messages
	case !a.can.assistantFirst && roleOf(turns[0]) != "user", !a.can.withoutUser && !slices.ContainsFunc(turns, isQuery):
		return slices.Insert(messages, len(instructions), newMessage("user", greeting))
	}
	return messages
}

// alternateRoles makes the user and the assistant take turns, as Mistral's templates count them: calls and results come
// between a question and its answer, and are no turn.
func alternateRoles(messages []jinja.Value) (turns []jinja.Value) {
	isAsked := false
	for len(messages) > 0 {
		message := messages[0]
		run, rest := cutRun(messages, func(m jinja.Value) bool {
			return isAnswer(m) && isAnswer(message) || roleOf(m) == "user" && roleOf(message) == "user"
		})
		if len(run) > 1 {
			message = newMessage(roleOf(message), joinContents(run))
		} else {
			rest = messages[1:]
		}
		switch role := roleOf(message); {
		case isInstruction(message):
		case role == "user" && isAsked:
			turns = append(turns, newMessage("assistant", acknowledgement))
		case role != "user" && !isAsked:
			turns = append(turns, newMessage("user", goAhead))
		}
		if !isInstruction(message) {
			isAsked = !isAnswer(message)
		}
		turns, messages = append(turns, message), rest
	}
	return turns
}

// acknowledgeResults inserts a short assistant message wherever a user's message directly follows a result.
func acknowledgeResults(messages []jinja.Value) (acknowledged []jinja.Value) {
	for i, message := range messages {
		if i > 0 && isResult(messages[i-1]) && roleOf(message) == "user" {
			acknowledged = append(acknowledged, newMessage("assistant", acknowledgement))
		}
		acknowledged = append(acknowledged, message)
	}
	return acknowledged
}

// foldSystem moves the system message into the user's first message, or into the last if the model was trained to find
// it there.
func (a *adapter) foldSystem(messages []jinja.Value) []jinja.Value {
	order := slices.All(messages)
	if a.can.systemComesLast {
		order = slices.Backward(messages)
	}
	for _, message := range order {
		if isInstruction(messages[0]) && roleOf(message) == "user" {
			set(message, "content", contentOf(messages[0])+"\n\n"+contentOf(message))
			return messages[1:]
		}
	}
	return messages
}
