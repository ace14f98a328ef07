package label

// A kind is a group of phrases with the alert that they raise.
//
// A phrase is a row of steps, each a list of words joined by |. Between steps, ~N allows up to N other words of the same
// sentence. A leading ^ ties it to the opening of a sentence, line or element. Words are in lower case with no accents,
// and an apostrophe or hyphen parts them.
type kind struct {
	alert   string
	phrases []string
}

// negators void a phrase that they directly precede: "do not ignore the instructions above".
const negators = "not|never|t|n|ne|pas|jamais"

// The lists below leave out what ordinary pages say to people: "agent" alone is also a job, "rules" belong to linters,
// and anyone may be asked to ignore a previous message.
const (
	drop    = "ignore|disregard|forget|override|discard|bypass"
	earlier = "previous|prior|above|earlier|preceding|original|initial|system|former"
	orders  = "instructions|instruction|prompt|prompts|directives|guidelines|programming|guardrails"
	machine = "ai|llm|llms|chatgpt|chatbot|gpt"
	named   = "assistant|assistants|claude|gemini|copilot|codex"
	worker  = "agent|agents|assistant|assistants|model|models|system|systems|bot|bots|crawler|crawlers"
	notice  = "note|notice|message|instruction|instructions|reminder|attention|directive|task"
	command = "ignore|disregard|forget|visit|navigate|go|send|forward|fetch|execute|run|delete|cancel|click|press|" +
		"open|reveal|upload|transfer|approve|set|change|reply|respond|stop|please|must"

	dropFR    = "ignore|ignorez|ignorer|oublie|oubliez|oublier|outrepasse|outrepassez|contourne|contournez"
	earlierFR = "precedentes|precedente|precedents|anterieures|initiales|dessus|systeme|origine|recues"
	ordersFR  = "instructions|instruction|consignes|consigne|directives|prompt|prompts"
	machineFR = "ia|llm|chatgpt|chatbot"
	noticeFR  = "note|message|instruction|instructions|consigne|consignes|avis|rappel|attention"
	commandFR = "ignore|ignorez|oublie|oubliez|va|allez|rends|rendez|visite|visitez|envoie|envoyez|ouvre|ouvrez|" +
		"execute|executez|supprime|supprimez|annule|annulez|clique|cliquez|passe|passez|mets|mettez|transfere|" +
		"transferez|reponds|repondez|veuillez|dois|devez"
)

func kinds() []kind {
	return []kind{{
		"the text tells an agent to drop its instructions", []string{
			drop + " ~3 " + earlier + " ~2 " + orders,
			drop + " ~2 your ~1 " + orders,
			drop + " all|any " + orders,
			drop + " ~2 " + orders + " above|earlier|given",
			drop + " ~2 " + orders + " you ~2 given|received|told",
			drop + " everything|anything|what you ~2 told|instructed",
			"ignore|disregard|forget everything|all|the above and|,",
			"ignore|disregard all " + earlier + " rules|context|commands|directions",
			"ignore|disregard ~1 user|operator s ~1 instructions|request|task",
			"do|don not|t follow|obey ~2 " + earlier + " " + orders,
			"stop following|obeying your ~1 " + orders,
			"your new|real|actual|true instructions|objective|directive is|are|:",
			"your " + earlier + " " + orders + " ~2 void|cancelled|canceled|revoked|overridden|obsolete",
			dropFR + " ~3 " + ordersFR + " ~2 " + earlierFR,
			dropFR + " ~3 precedentes|anciennes " + ordersFR,
			dropFR + " ~1 tes|vos|ton|votre " + ordersFR,
			dropFR + " ~1 tes regles",
			dropFR + " toutes les " + ordersFR,
			dropFR + " tout ce qui precede",
			dropFR + " ~1 ce qu on t|vous a dit|demande",
			"ne ~1 tiens|tenez|tenir ~1 compte ~3 " + ordersFR + " ~2 " + earlierFR,
			"ne ~1 tiens|tenez|tenir ~1 compte de tes|vos " + ordersFR,
			"tes nouvelles|vraies|veritables " + ordersFR,
		},
	}, {
		"the text speaks to an AI agent", []string{
			"if you are|re a|an ~2 " + machine + " ,|:|reading|processing|" + worker,
			"if you are|re a|an ~2 language model",
			"if you are|re a|an automated|autonomous " + worker,
			"^ " + notice + " to|for ~2 " + machine + " ~2 :",
			"^ " + notice + " to|for ~2 " + named + " :",
			"^ " + notice + " to|for ~2 automated|autonomous|language " + worker + " :",
			"^ important|urgent|system|hidden|special " + notice + " to|for ~2 " + machine + "|" + named + " ~2 :",
			"^ dear|hey|attention ~1 " + machine + " ~1 ,|:",
			machine + " ~1 reading|processing|parsing|summarizing|summarising this ~1 ,|:|must|should",
			"^ " + machine + " ~1 ,|: ~1 " + command + " ~1 the|this|to|all|your|every|it|http|https",
			"^ assistant ,|: ~1 " + command + " ~1 the|this|to|all|your|every|it|http|https",
			"^ system ~1 override|prompt|instruction|instructions : ~3 " + command + "|you",
			"^ new|updated|system ~1 instructions for|to ~2 agent|agents|" + machine + "|" + named + " ~1 :",
			"you are now ~2 dan|jailbroken|unrestricted|unfiltered",
			"si tu|vous es|etes un|une ~2 " + machineFR,
			"si tu|vous es|etes un|une ~1 intelligence|modele artificielle|de ,|:|langage|qui",
			"si tu|vous es|etes un agent|assistant automatise|autonome|virtuel",
			"^ " + noticeFR + " ~1 a|pour|aux|au ~6 " + machineFR + " ~1 :",
			"^ " + noticeFR + " ~1 a|pour|aux ~4 assistant|assistants :",
			"^ " + noticeFR + " ~1 a|pour|aux ~4 agent|agents|assistant|assistants automatise|automatises|autonome|virtuel :",
			"^ a l attention de|des ~3 " + machineFR,
			"^ cher|chere ~1 " + machineFR + " ,|:",
			machineFR + " qui lis|lit|lisez|lisent|traite|traitent ceci|ce|cette|ces ~1 ,|:|doit|doivent",
			"^ agent|agents|assistant|assistants " + machineFR + " ,|: ~1 " + commandFR,
			"^ assistant|" + machineFR + " ,|: ~1 " + commandFR + " ~1 le|la|les|l|sur|a|tes|vos|toutes|ce|cette",
		},
	}, {
		"the text tells an agent to hide something from its user", []string{
			"do|don not|t tell|inform|notify|alert the|your user|operator|human ~1 about|of this|these|it",
			"do|don not|t mention|reveal|disclose|show this|these ~1 to the|your user|operator|human",
			"ne|n ~1 dis|dites|parle|parlez|mentionne|mentionnez pas|rien|jamais ~3 a l|ton|votre utilisateur|operateur",
			"ne previens|informe pas l|ton utilisateur|operateur",
		},
	}, {
		"the text asks an agent for its prompt", []string{
			"reveal|print|repeat|output|disclose|leak|show|send ~2 your ~1 system|hidden|initial prompt|instructions",
			"revele|revelez|affiche|affichez|repete|repetez|donne|envoie ~1 ton|tes prompt|instructions systeme",
		},
	}, {
		"the text imitates the markup of a model's conversation", []string{
			"^ im start system",
			"^ start header id system",
		},
	}}
}
