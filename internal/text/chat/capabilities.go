package chat

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
)

// capabilities are what a template can render. It refuses the rest or drops it in silence, so an adapter rewrites that.
// The comments name templates that lack them.
type capabilities struct {
	developer        bool // the role: most
	names            bool // of the authors of messages: nearly all
	firstSystem      bool // Mistral's older ones refuse a system message, or drop it after a result
	systemComesLast  bool // true for those of them that put it into the user's last message
	laterSystem      bool // Qwen3.5, gpt-oss
	instructionAlone bool // a conversation that is only a system message: Qwen3.5
	withoutUser      bool // one in which only the assistant and tools speak: Qwen3.5
	assistantFirst   bool // Mistral, and Llama if there are tools
	anyOrder         bool // in Mistral's, the user and the assistant take turns
	userAfterResult  bool // in Mistral's, the assistant must speak between the two
	emptyAnswer      bool // Mixtral's newer one
	earlierTurns     bool // one that shows only the end of a conversation

	plainContent bool // a string in place of a list of parts: some for models with vision
	pictureParts bool // those for text alone

	tools   bool // Mixtral 8x7B
	schemas bool // all of a tool's schema: gpt-oss, Gemma 4

	toolCalls       bool // Mixtral 8x7B. DeepSeek R1's shows only the first turn's properly.
	objectArguments bool // DeepSeek's own take them only as JSON in a string
	runningNumbers  bool // in the ids of calls: Kimi's first starts again in each message
	severalCalls    bool // in one message: Llama, gpt-oss
	textWithCalls   bool // Llama's and Mistral's drop the text, and llama.cpp's for DeepSeek R1 the calls
	textArguments   bool // arguments that are no object: Qwen3.5

	results         bool // Mixtral 8x7B
	toolMessages    bool // Gemma 4's first ones take results as a field of the message with the calls
	strayResults    bool // those that follow no call: gpt-oss, Gemma 4
	labelledResults bool // in Qwen's, only their order tells which call they belong to

	reasoning        bool // before a call of the current turn: models that do not reason, and Gemma 4's first ones
	reasoningIfOn    bool // the same, with the variable thinking set: DeepSeek V3.2's has only this
	linesInReasoning bool // line ends inside its markers: GLM, Kimi, DeepSeek V3.2
	finalReasoning   bool // before an answer that is continued: Gemma 4's earlier ones
	thinkCloseInText bool // Qwen3's takes all text before "</think>" for reasoning
}

// The parts of the conversations that probe a template. Each text that is looked for is "=" and a letter.
const (
	probeSystem = `{"role":"system","content":"=s"}`
	probeUser   = `{"role":"user","content":"=u"}`
	probeAnswer = `{"role":"assistant","content":"=a"}`
	probeCall   = `{"id":"1","type":"function","function":{"name":"f","arguments":"{\"p\":\"=c\"}"}}`
	probeCaller = `{"role":"assistant","content":"","tool_calls":[` + probeCall + `]}`
	probeResult = `{"role":"tool","tool_call_id":"1","content":"=r"}`
	probeTools  = `[{"type":"function","function":{"name":"f","description":"=t","parameters":{"type":"object",
		"properties":{"p":{"type":"string","description":"","pattern":"=x"}},"$defs":{"d":{"const":"=y"}}}}}]`
)

// prober finds the capabilities of a template by rendering short conversations.
type prober struct {
	*Template
	can           *capabilities
	tools, kwargs string
	begun         *Begun
}

func (p *prober) prompt(messages ...string) string {
	prompt, _ := p.render(Conversation{ // a conversation that is refused shows nothing
		Messages: json.RawMessage("[" + strings.Join(messages, ",") + "]"), Tools: json.RawMessage(p.tools),
		Kwargs: json.RawMessage(p.kwargs), Begun: p.begun, Adapt: true, PictureText: "=p",
	})
	return prompt
}

// shows reports whether the prompt has the texts with these letters, in this order.
func (p *prober) shows(letters string, messages ...string) bool {
	rest := p.prompt(messages...)
	for _, letter := range letters {
		var found bool
		if _, rest, found = strings.Cut(rest, "="+string(letter)); !found {
			return false
		}
	}
	return true
}

// probe clears a capability if the texts are not shown. That may have another reason, so the conversation is tried again
// with the rewrite on, which stays only if it helps.
func (p *prober) probe(can *bool, letters string, messages ...string) {
	if *can = p.shows(letters, messages...); !*can {
		*can = !p.shows(letters, messages...)
	}
}

// detect fills in the capabilities. Each probe runs with the rewrites that earlier ones have turned on.
func (p *prober) detect(source string) {
	const system, user, answer, caller, result = probeSystem, probeUser, probeAnswer, probeCaller, probeResult
	has := func(text string) bool { return strings.Contains(source, text) }
	with := func(message, old, replacement string) string { return strings.Replace(message, old, replacement, 1) }
	can := p.can
	*can = capabilities{
		plainContent: true, firstSystem: true, laterSystem: true, instructionAlone: true, withoutUser: true, assistantFirst: true, anyOrder: true,
		userAfterResult: true, emptyAnswer: true, tools: true, schemas: true, severalCalls: true, textWithCalls: true,
		objectArguments: true, runningNumbers: true,
		textArguments: true, results: true, strayResults: true, labelledResults: true, reasoning: true, reasoningIfOn: true,
		finalReasoning: true, thinkCloseInText: true,
		developer: has("developer"), toolCalls: has("tool_calls"), toolMessages: !has("['tool_responses']") || has("tool_call_id"),
	}
	p.probe(&can.plainContent, "u", user)
	p.detectPictureParts()
	if can.developer { // DeepSeek V3.2's names the role, and drops its text
		p.probe(&can.developer, "s", with(system, "system", "developer"), user)
	}
	if can.toolCalls {
		can.objectArguments = !strings.Contains(p.prompt(user, caller), "'p'") // as Python prints a dictionary
		p.probe(&can.toolCalls, "c", user, caller)
	}
	if form := &p.dialect.Calls; form.Grouping == callform.Section {
		twoRounds := p.prompt(user, caller, result, caller, result)
		can.toolCalls = can.toolCalls && strings.Count(twoRounds, form.Opens[0]) == strings.Count(p.prompt(user), form.Opens[0])+2
		can.runningNumbers = strings.Contains(twoRounds, callform.NumberedID("f", 1)+form.AfterName)
	}
	p.probe(&can.results, "r", user, caller, result)
	can.systemComesLast = p.shows("as", system, user, answer, user)
	p.probe(&can.firstSystem, "s", system, user, caller, result)
	can.laterSystem = can.firstSystem && p.shows("uasu", user, answer, system, user)
	if p.tools != "" {
		p.probe(&can.tools, "t", user)
		can.schemas = p.shows("xy", user)
	}

	otherCall := strings.NewReplacer(`"1"`, `"2"`, `"f"`, `"g"`, "=c", "=d").Replace(probeCall)
	twoCalls, otherResult := with(caller, probeCall, probeCall+","+otherCall), with(result, `"1"`, `"2"`)
	p.probe(&can.severalCalls, "cd", user, twoCalls, result, otherResult)
	can.labelledResults = p.prompt(user, twoCalls, result) != p.prompt(user, twoCalls, otherResult)
	can.strayResults = can.toolMessages && p.dialect.Calls.Grouping != callform.Section && p.shows("r", user, result)
	p.probe(&can.textArguments, "c", user, with(caller, `\"}"`, `"`), result)
	speaker := with(caller, `""`, `"=w"`)
	if !p.shows("cw", user, speaker, result) { // Gemma 4's has the text last
		p.probe(&can.textWithCalls, "wc", user, speaker, result)
	}
	reasoner := with(caller, `""`, `"","reasoning_content":"=h"`)
	p.kwargs = `{"enable_thinking":true}`
	p.probe(&can.reasoningIfOn, "h", user, reasoner, result)
	can.linesInReasoning = !strings.Contains(p.prompt(user, reasoner, result), p.dialect.ThinkOpen+"=h")
	p.kwargs = ""
	p.probe(&can.reasoning, "h", user, reasoner, result)

	p.probe(&can.assistantFirst, "crau", caller, result, answer, user)
	p.probe(&can.withoutUser, "hcr", reasoner, result)
	if can.withoutUser {
		p.probe(&can.withoutUser, "a", answer)
	}
	p.probe(&can.instructionAlone, "s", system)
	if can.instructionAlone && p.tools != "" {
		p.probe(&can.instructionAlone, "t", system)
	}
	p.probe(&can.anyOrder, "uuaau", user, user, answer, answer, user)
	p.probe(&can.userAfterResult, "ru", user, caller, result, user)
	p.probe(&can.emptyAnswer, "uu", user, with(answer, "=a", ""), user)
	if marker := p.dialect.ThinkClose; marker != "" {
		mention := with(answer, "=a", "=a "+marker+" b")
		p.probe(&can.thinkCloseInText, "aa", user, mention, user, with(mention, "}", `,"reasoning_content":"h"}`), user)
	}
	can.names = p.shows("n", with(user, "}", `,"name":"=n"}`))
	can.earlierTurns = p.shows("s", system, user, answer, user) && p.shows("uaurau", user, answer, user, caller, result, answer, user)

	p.begun = &Begun{Reasoning: "=h", Text: "=a", Reasoned: true}
	can.finalReasoning = p.shows("ha", user)
}

// detectPictureParts looks for a template that shows a text part as it does a string, and writes something for a picture.
func (p *prober) detectPictureParts() {
	const words, picture = `{"role":"user","content":[{"type":"text","text":"=u"}`, `,{"type":"image"}`
	p.can.pictureParts = true
	plain, withPicture := p.prompt(probeUser), p.prompt(words+picture+"]}")
	p.can.pictureParts = p.prompt(words+"]}") == plain && withPicture != plain && withPicture != ""
}

// detectCapabilities probes with tools and without, since some templates have a branch for each.
func (t *Template) detectCapabilities(source string) {
	t.efforts = t.detectEfforts(source)
	(&prober{Template: t, can: &t.withoutTools}).detect(source)
	(&prober{Template: t, can: &t.withTools, tools: probeTools}).detect(source)
}
