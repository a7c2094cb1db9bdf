package postprocess

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/wire"
)

// splitChannels splits an answer in gpt-oss's Harmony form: messages, each of which has a header that says what it is.
func (s *splitter) splitChannels() {
	for {
		if s.section == inHeader {
			header, rest, found := bytes.Cut(s.held, []byte(chat.HarmonyMessage))
			if !found {
				s.awaited = []byte(chat.HarmonyMessage)
				return
			}
			s.held = rest
			s.openChannel(string(header))
		}
		target := &s.text
		if s.section == inReasoning {
			target = &s.reasoning
		}
		// A call ends with an end token, and so with the answer. In JSON text, a marker is part of a string.
		ends := [][]byte{[]byte(chat.HarmonyEnd)}
		if s.section == inText && s.jsonText {
			ends = nil
		}
		if s.section == inCalls || !s.moveUntil(target, ends) {
			return
		}
		s.section = inHeader
	}
}

func (s *splitter) openChannel(header string) {
	_, recipient, isCall := strings.Cut(header, chat.HarmonyRecipient)
	switch {
	case isCall && s.job.ToolMode() != client.ToolsNone:
		s.section, s.callee = inCalls, recipient[:strings.IndexAny(recipient+" ", " <")]
	case strings.Contains(header, chat.HarmonyChannel+"analysis"):
		s.section = inReasoning
	default:
		s.section = inText
	}
}

// endChannel takes what is held at the end of an answer: a call's arguments, or a header that was cut off.
func (s *splitter) endChannel() {
	rest := strings.Trim(string(s.held), whiteSpace)
	switch {
	case s.section == inHeader && strings.Contains(rest, "<|"):
	case s.section == inCalls && s.callee != "" && json.Valid([]byte(rest)) && len(s.callee)+len(rest) <= wire.MaxToolCallBytes:
		s.addCall(client.FunctionCall{Name: s.callee, Arguments: rest})
	default:
		s.text = append(s.text, s.held...)
	}
}
