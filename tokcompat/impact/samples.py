"""Model-written texts on which every tokenizer is measured. They show a direction; only a corpus gives a figure."""

from tokcompat.formats.corpus import Conversation

SAMPLES: dict[str, tuple[str, ...]] = {
    "English": (
        "The night train left the station ten minutes late, but it reached the coast before sunrise.",
        "Could you tell me why the bread didn't rise? I followed the recipe, and the yeast wasn't old.",
        "Her cat sleeps on the windowsill all afternoon while the dog waits by the front door.",
        "The committee's final report recommends replacing the bridge rather than repairing it again.",
    ),
    "Spanish": (
        "El tren nocturno salió con diez minutos de retraso, pero llegó a la costa antes del amanecer.",
        "¿Podrías explicarme por qué no subió el pan? Seguí la receta y la levadura no estaba vieja.",
        "Mañana los niños visitarán el jardín botánico con su maestra.",
    ),
    "French": (
        "Le train de nuit est parti avec dix minutes de retard, mais il a atteint la côte avant l'aube.",
        "Pourquoi le pain n'a-t-il pas levé ? J'ai pourtant suivi la recette à la lettre.",
        "Ma sœur a déjà réservé une chambre près du marché de Noël.",
    ),
    "German": (
        "Der Nachtzug fuhr zehn Minuten später ab, erreichte die Küste aber noch vor Sonnenaufgang.",
        "Warum ist das Brot nicht aufgegangen? Ich habe mich genau an das Rezept gehalten.",
        "Auf der großen Straße gilt ab März eine neue Geschwindigkeitsbegrenzung.",
    ),
    "Turkish": (
        "Gece treni on dakika geç kalktı ama gün doğmadan sahile ulaştı.",
        "Ekmek neden kabarmadı? Tarife uydum ve maya da bayat değildi.",
        "İstanbul'daki arkadaşlarımızla önümüzdeki çarşamba buluşacağız.",
    ),
    "Vietnamese": (
        "Chuyến tàu đêm rời ga muộn mười phút nhưng vẫn đến bờ biển trước lúc bình minh.",
        "Tại sao bánh mì không nở? Tôi đã làm đúng theo công thức.",
        "Ngày mai bọn trẻ sẽ đi thăm vườn bách thảo cùng cô giáo.",
    ),
    "Russian": (
        "Ночной поезд отправился на десять минут позже, но прибыл на побережье ещё до рассвета.",
        "Почему хлеб не поднялся? Я всё делал по рецепту, и дрожжи были свежие.",
        "Завтра дети пойдут с учительницей в ботанический сад.",
    ),
    "Greek": (
        "Το νυχτερινό τρένο έφυγε με δέκα λεπτά καθυστέρηση, αλλά έφτασε στην ακτή πριν ξημερώσει.",
        "Γιατί δεν φούσκωσε το ψωμί; Ακολούθησα πιστά τη συνταγή.",
        "Αύριο τα παιδιά θα επισκεφθούν τον βοτανικό κήπο.",
    ),
    "Arabic": (
        "غادر قطار الليل المحطة متأخرًا عشر دقائق، لكنه وصل إلى الساحل قبل شروق الشمس.",
        "لماذا لم يختمر العجين؟ لقد اتبعت الوصفة وكانت الخميرة طازجة.",
        "سيزور الأطفال الحديقة النباتية غدًا مع معلمتهم.",
    ),
    "Hindi": (
        "रात की ट्रेन दस मिनट देर से चली, लेकिन सूरज निकलने से पहले तट पर पहुँच गई।",
        "आटा क्यों नहीं फूला? मैंने पूरी विधि का पालन किया था।",
        "कल बच्चे अपनी अध्यापिका के साथ वनस्पति उद्यान देखने जाएँगे।",
    ),
    "Thai": (
        "รถไฟเที่ยวกลางคืนออกช้าไปสิบนาที แต่ก็ไปถึงชายฝั่งก่อนพระอาทิตย์ขึ้น",
        "ทำไมขนมปังถึงไม่ฟู ฉันทำตามสูตรทุกอย่างแล้ว",
        "พรุ่งนี้เด็ก ๆ จะไปสวนพฤกษศาสตร์กับคุณครู",
    ),
    "Chinese": (
        "夜班火车晚了十分钟才出发，但还是在日出之前到达了海边。",
        "面包为什么没有发起来？我完全是按照食谱做的。",
        "明天孩子們會跟老師一起去參觀植物園。",
    ),
    "Japanese": (
        "夜行列車は十分遅れて出発したが、日の出前には海辺に着いた。",
        "どうしてパンが膨らまなかったのでしょうか。レシピどおりに作りました。",
        "明日、子どもたちは先生とバスで植物園へ行きます。",
    ),
    "Korean": (
        "야간열차는 십 분 늦게 출발했지만 해가 뜨기 전에 해안에 도착했다.",
        "빵이 왜 부풀지 않았을까요? 조리법을 그대로 따랐습니다.",
        "내일 아이들은 선생님과 함께 식물원에 갑니다.",
    ),
    "Code": (
        "def mean(values: list[float]) -> float:\n    if not values:\n        raise ValueError('empty')\n"
        "    return sum(values) / len(values)\n",
        "const userNames = users.filter((u) => u.isActive && u.age >= 18).map((u) => `${u.firstName}!`);",
        "for (size_t i = 0; i < n; ++i) {\r\n\ttotal += weights[i] * x[i];\r\n}\r\n",
        "SELECT city, COUNT(*) AS orders FROM sales WHERE year = 2024 GROUP BY city ORDER BY 2 DESC;",
    ),
    "JSON": (
        '{"id":4817,"name":"desk lamp","tags":["home","light"],"price":24.5,"in_stock":true,"note":null}',
        '{\n  "name": "get_forecast",\n  "arguments": {\n    "city": "Lisbon",\n    "days": 3\n  }\n}',
        '[{"x": -0.25, "y": 1e-3}, {"x": 12, "y": 0}]',
    ),
    "Numbers": (
        "Revenue rose 7.4% to $1,284,500.75 between 2023-01-31 and 2024-12-01.",
        "31415926 + 27182818 = 58598744; 0.000125 × 10^6 = 125",
        "item   qty   price\nbolt    12    0.35\nnut    140    0.08",
    ),
    "URLs": (
        "https://www.example.com/docs/v2/getting-started.html?lang=en&page=3#install",
        "Write to support@example.org or open https://example.net/a%20b/caf%C3%A9.",
        "/var/log/app/2024-06-01.log and C:\\Users\\Public\\My Documents\\report_final.pdf",
    ),
    "Emoji": (
        "Great work 🎉👍🏽 see you tomorrow ☕",
        "👩\u200d🔬 found it → 25 °C ± 0.5 “exactly” … ✅",
    ),
}

_QUESTION = {"role": "user", "content": "How long should I boil an egg?"}
_ANSWER = {"role": "assistant", "content": "About six minutes for a soft yolk, or ten for a firm one."}
CONVERSATIONS = (
    Conversation([_QUESTION]),
    Conversation([_QUESTION, _ANSWER]),
    Conversation([{"role": "system", "content": "Answer briefly."}, _QUESTION]),
    Conversation([_QUESTION, _ANSWER, {"role": "user", "content": "And straight from the fridge?"}]),
)

# Tokens per word says little where spaces do not set words apart.
WITHOUT_SPACED_WORDS = frozenset(
    {"Thai", "Chinese", "Japanese", "Code", "JSON", "Numbers", "URLs", "Emoji", "Conversations"}
)
