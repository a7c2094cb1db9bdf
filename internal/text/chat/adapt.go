package chat

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/callform"
)

// adapter rewrites one conversation so that the template drops or refuses none of it. Each rewrite is a pass over the
// messages, and runs only if the template lacks some capability. A pass leaves the text of earlier messages alone
// wherever it can, so that the next turn's prompt extends this one.
type adapter struct {
	*Template
	can      capabilities
	input    *parser
	leads    []string // see lead
	pictures int      // in the messages
}

// render adapts the conversation in variables, and returns its prompt.
func (a *adapter) render(variables map[string]jinja.Value, c Conversation) (string, error) {
	messages := items(variables["messages"])
	endsInMessage := c.Begun != nil && a.canRender(c.Begun)
	if c.Begun != nil {
		variables["add_generation_prompt"] = jinja.NewBool(!endsInMessage)
	}
	if endsInMessage {
		messages = append(messages, a.lastMessage(c.Begun))
	}
	messages, err := a.adapt(messages, variables["tools"])
	if err != nil {
		return "", err
	}
	variables["messages"] = jinja.NewList(messages)
	prompt, err := a.run(variables, c, a.input.bytes)
	if err != nil {
		return "", err
	}
	prompt = a.finish(prompt)
	if endsInMessage {
		return cutAtEnd(prompt)
	}
	if variables["add_generation_prompt"].IsTruthy() {
		prompt = openTurn(prompt)
	}
	if c.Begun != nil {
		prompt = a.appendBegun(prompt, c.Begun)
	}
	return prompt, nil
}

// adapt may change the messages and the tools in place.
func (a *adapter) adapt(messages []jinja.Value, tools jinja.Value) ([]jinja.Value, error) {
	for i, message := range messages {
		if err := a.normalize(message); err != nil {
			return nil, fmt.Errorf("messages[%d]%w", i, err)
		}
	}
	messages = a.placeResults(messages)
	a.keepReasoning(messages)
	messages = a.placeInstructions(messages)
	if a.dialect.Calls.ID == callform.Numbered {
		a.numberIDs(messages)
	}
	if a.dialect.Inkling {
		nameByFunction(messages)
	}
	switch {
	case !a.can.toolCalls:
		a.writeCalls(messages)
	case !a.can.textWithCalls:
		messages = a.keepTextOfCalls(messages)
	}
	if !a.can.objectArguments {
		encodeArguments(messages)
	}
	if tools.IsTruthy() && !a.can.tools {
		messages = a.listTools(messages, tools)
	} else if !a.can.schemas {
		a.describeSchemas(tools)
	}
	if !a.can.toolMessages {
		messages = attachResults(messages)
	}
	messages = a.quoteResults(messages)
	if !a.can.emptyAnswer {
		messages = slices.DeleteFunc(messages, func(m jinja.Value) bool { return isAnswer(m) && contentOf(m) == "" })
	}
	messages = a.openWithUser(messages)
	if !a.can.anyOrder {
		messages = alternateRoles(messages)
	}
	if !a.can.userAfterResult {
		messages = acknowledgeResults(messages)
	}
	if !a.can.firstSystem {
		messages = a.foldSystem(messages)
	}
	if a.dialect.Calls.ID == callform.NineLetters {
		shortenIDs(messages)
	}
	a.restoreParts(messages)
	return messages, nil
}

// normalize gives a message the one form that the passes and the templates expect. An error starts with the field's path.
func (a *adapter) normalize(message jinja.Value) error {
	if err := a.markPictures(message); err != nil {
		return err
	}
	switch role := roleOf(message); {
	case role == "":
		return errors.New(".role is missing")
	case role == "function":
		set(message, "role", "tool")
	case role == "developer" && !a.can.developer:
		set(message, "role", "system")
	}
	if reasoning := text(message, "reasoning"); reasoning != "" {
		set(message, "reasoning_content", JoinReasoning(text(message, "reasoning_content"), reasoning))
		remove(message, "reasoning")
	}
	if roleOf(message) == "assistant" && !a.can.thinkCloseInText {
		a.escapeThinkClose(message)
	}
	return a.normalizeCalls(message)
}
