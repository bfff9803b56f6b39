"""The languages that the search knows, by ISO 639-1 code."""

# Snowball's name for each stemmer. Bulgarian, Latvian, Slovak and Slovene borrow a neighbour's.
STEMMERS = {
    "ar": "arabic", "bg": "russian", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "eo": "esperanto", "es": "spanish", "et": "estonian", "eu": "basque", "fa": "persian",
    "fi": "finnish", "fr": "french", "ga": "irish", "hi": "hindi", "hr": "serbian", "hu": "hungarian", "hy": "armenian",
    "id": "indonesian", "it": "italian", "lt": "lithuanian", "lv": "lithuanian", "ne": "nepali", "nl": "dutch",
    "no": "norwegian", "pl": "polish", "pt": "portuguese", "ro": "romanian", "ru": "russian", "sk": "czech",
    "sl": "serbian", "sr": "serbian", "sv": "swedish", "ta": "tamil", "tr": "turkish", "uk": "ukrainian",
}  # fmt: skip

# Words that say nothing of what a text is about, but tell its language. The earlier language wins a tie.
STOP_WORDS = {
    "en": """a about above after again against all also am an and any are aren as at be because been before being below
        between both but by can could couldn d did didn do does doesn doing don down during each few for from further
        had hadn has hasn have haven having he her here hers herself him himself his how i if in into is isn it its
        itself just ll m many may me might more most much must my myself no nor not now of off on once only or other our
        ours out over own please re s same shall she should shouldn so some such t tell than that the their theirs them
        themselves then there these they this those through to too under until up ve very was wasn we were weren what
        when where which while who whom whose why will with would wouldn you your yours yourself""",
    "de": """aber alle als also am an auch auf aus bei bin bis bist da damit dann das dass dem den denn der des dich die
        dies diese diesem diesen dieser dieses dir doch du durch ein eine einem einen einer eines er es für gegen gibt
        habe haben hat hatte hier ich ihm ihn ihr ihre im in ist kann kein keine können man mein meine mich mir mit muss
        nach nicht noch nur ob oder ohne schon sehr sein seine sich sie sind so soll um und uns unter viel viele vom von
        vor wann war waren warum was weil welche welchem welchen welcher welches wem wen wenn wer werden wie wieso wir
        wird wo woher wohin womit woraus wurde wurden zu zum zur zwischen über""",
    "es": """a al algo algunos ante antes como con contra cual cuando cuál cuáles cuándo cuánta cuántas cuánto cuántos
        cómo de del desde donde durante dónde e el ella ellas ellos en entre era eran es esa ese eso esta estaba estas
        este esto estos está están fue fueron ha había han hasta hay la las le les lo los me mi mucho muchos muy más ni
        no nos o otra otro otros para pero por porque que quien quién quiénes qué se ser si sido sin sobre son su sus sí
        también te tiene tienen todo todos tu un una unas uno unos y ya yo él""",
    "fr": """a ai au aussi aux avait avec c ce ces cet cette combien comme comment d dans de des dont du elle elles en
        entre est et eu eux il ils j je l la le les leur leurs lui m ma mais me mes moi mon même n ne nos notre nous on
        ont ou où par pas plus pour pourquoi qu quand que quel quelle quelles quels qui quoi s sa sans se sera ses si
        son sont sous suis sur t ta te tes toi ton tous tout très tu un une vos votre vous y à étaient était été
        être""",
    "it": """a ad agli ai al all alla alle allo anche che chi ci come con cosa cui da dai dal dall dalla degli dei del
        dell della delle dello di dove e ed era erano essere fra fu gli ha hanno ho i il in io l la le lei lo loro lui
        ma mi mia mio ne negli nei nel nell nella nelle noi non o per perché più qual quale quali quando quante quanti
        quanto quella quello questa questi questo se si sono stata stato su sua sue sui sul sulla suo ti tra tu tutti
        tutto un una uno voi è""",
    "nl": """aan al alle als ben bij daar dan dat de deze die dit doen door dus een en er geen had heb hebben heeft hem
        het hier hij hoe hoeveel hun iets ik in is je kan kunnen maar me meer men met mij mijn moet na naar niet nog nu
        of om omdat onder ons ook op over te tegen toch toen tot u uit uw van veel voor waar waarom wanneer waren was
        wat we welk welke werd wie wij wil worden wordt zal ze zich zij zijn zo zonder zou""",
    "pt": """a ao aos as até com como da das de dela dele depois do dos e ela elas ele eles em entre era eram essa esse
        esta estava este está estão eu foi foram há isso isto já lhe mais mas me mesmo meu minha muito na nas nem no nos
        num numa não nós o onde os ou para pela pelas pelo pelos por porque quais qual quando quantas quanto quantos que
        quem se sem ser seu seus sobre sua suas são só também tem ter tinha têm um uma você à às é""",
    "ru": """а без бы был была были было быть в вам вас во вот все всех вы где да для до его ее ей если есть еще ещё её
        же за зачем и из или им их к как какая какие какое какой когда кто куда ли между меня мне может мы на над нас не
        него нет ни них но о об он она они оно от по под после почему при про с сколько со так также там то того только
        тот ты у уже чего чем через что чтобы эта эти это этого этой этом этот я""",
    "ar": """أن أو أي أين إلى إن التي الذي ثم على عن في قد كان كانت كل كم كيف لا لم لماذا ما ماذا متى مع من هذا هذه هل
        هو هي""",
    "bg": """а беше в във да до е за защо и или как каква какво какъв като кога които кой колко коя къде ли на не от по
        при с са се си със това този ще""",
    "bn": "আছে এই একটি এবং কখন কত করা কি কী কে কেন কোথায় জন্য থেকে না বা হয়",
    "ca": """a al als amb aquest aquesta com d de del dels el els en es ha hi i l la les més no on per però qual quan
        quant que qui quin quina què s són un una va és""",
    "cs": """a aby ale byl byla bylo být co do jak jako jaká jaký je jsou k kde kdo kdy kolik která které který na nebo
        není o od po pro proč při s se si to u v ve z za ze že""",
    "da": """af alle at blev de den der det du efter eller en er et for fra han har hun hvad hvem hvilken hvis hvor
        hvordan hvorfor hvornår i ikke ingen jeg kan kun med og om op på sig skal som til ud var ved vi være""",
    "el": """ένα ή ήταν από για γιατί δεν είναι η θα και με μια να ο οι ποια ποιο ποιος που πού πόσο πότε πώς σε στα στη
        στην στο στον τα τη την της τι το τον του των""",
    "eo": "al aŭ da de el en estas estis kaj ke kial kiam kie kiel kio kiom kiu kun la mi ne por pri sur tiu vi ĉi ĉu",
    "et": """aga ainult ei et ja juba ka kas kes kui kuidas kus kõik mida miks millal milline mis mitte nad need nii
        ning oli olla oma on pole saa seda see selle sest siis ta veel või üle""",
    "eu": "ala bat da dago dira du edo ere eta ez hau izan noiz nola non nor zein zen zenbat zer zergatik",
    "fa": "آن آیا از است این با برای به بود تا در را شد شده می و چرا چند چه چگونه چیست کجا که کی یا یک",
    "fi": """ei että he hän ja jo joita joka jos jossa jotka kaikki kanssa koska kuin kuinka kuka kun me miksi mikä
        milloin minä missä miten mitä mutta myös ne niin nyt ole oli olla on ovat se sekä sen siitä sinä sitä tai tämä
        vain vielä voi""",
    "ga": "ag agus an ar atá bhfuil cad cathain conas cá cé de do go i is le na ní níl nó seo sin sé tá é",
    "he": "או איך אין איפה אל אם את גם הוא היא היה זה יש כי כל כמה לא למה מה מי מתי על עם של",
    "hi": """इस एक और कब कर कहाँ का कितना कितने किस की के कैसे को कौन क्या क्यों था थी थे नहीं ने पर भी में यह या लिए वह
        से है हैं हो""",
    "hr": """ali bio biti da do gde gdje i ili iz je kad kada kako kao ko koja koje koji koliko li na ne nije od po s sa
        se su tko to u za zašto šta što""",
    "hu": """a az be csak egy el ez ha hogy hogyan hol hány is kell ki meg melyik mennyi mi mikor mit miért nem nincs
        vagy van volt és""",
    "hy": "այդ այս են երբ եւ է էր թե ինչ ինչու ինչպես կամ համար հետ մի ով որ որտեղ ու չէ չի",
    "id": """ada adalah akan apa atau bagaimana berapa dalam dan dari dengan di ini itu kapan ke mana mengapa oleh pada
        siapa tidak untuk yang""",
    "ja": "から が この これ した して する その で です と に の は ます まで を 何",
    "ko": "가 누가 는 니다 를 무엇 어디 언제 에 에서 왜 으로 은 을 의 이",
    "lt": """apie ar arba bet bus buvo būti dėl gali ir iš jei ji jis kad kada kaip kas kiek kodėl koks kur ne nes nuo
        nėra per po prie su tai tarp tik turi už yra į šis""",
    "lv": "ar bet bija cik ir ka kad kas kur kā kāds kāpēc lai nav no par tas un uz vai",
    "ne": "कति कसरी कहाँ कहिले का किन के को छ छन् छैन थियो पनि मा यो र लागि वा हो",
    "no": """alle av ble de den det du eller en er et etter for fra han har hun hva hvem hvilken hvis hvor hvordan
        hvorfor i ikke ingen jeg kan kun med når og om opp på seg skal som til ut var ved vi være å""",
    "pl": """a aby ale bez być był była co czy dla dlaczego do gdzie i ile jak jaka jaki jako jest jeśli już kiedy kto
        która które który lub ma może na nie o od oraz po przez przy się są także tego ten to tylko tym w z za że""",
    "ro": """a al au care ce cine cu cum când cât de din e este fost la mai nu o pe pentru sau se sunt să un unde în şi
        și""",
    "sk": """a aby ako aký ale alebo bol bola byť do je k kde kedy koľko kto ktorá ktoré ktorý na nie o od po pre prečo
        pri s sa si sú to v vo z za zo čo že""",
    "sl": """ali bi bil bo da do in iz je kaj kako kateri kdaj kdo ki kje koliko kot na ne ni od po pri s se so to v z
        za zakaj če""",
    "sr": """али био бити где да до за зашто и из или када како као ко колико која које који ли на не није од са се су
        то у шта што је""",
    "sv": """alla att av bara de den det du efter eller en ett från för han har hon hur i ingen inte jag kan med när och
        om på sig ska som till upp ut vad var vara varför vem vi vid vilka vilken är""",
    "ta": "அது அந்த அல்லது இது இந்த இல்லை உள்ளது எங்கே எத்தனை என்ன என்று எப்படி எப்போது ஏன் ஒரு மற்றும் யார்",
    "th": "กา ขอ ของ จะ ที่ นี้ ป็น ละ ว่า ใน ให้ ได้ ไม่ ไร",
    "tr": """ama ancak bir bu bunu da daha de değil en gibi göre hangi her hiç ile ise için kadar kaç ki kim mi mu mü mı
        nasıl ne neden nedir nerede o olan olarak sadece sonra tüm var ve veya ya yok çok önce şey şu""",
    "uk": """а або але був була було в від де для до з за й коли на не по про скільки та у хто це чи чому що як яка який
        які є і із""",
    "vi": "ai bao bị cho các có của gì khi không là một nhiêu những nào này sao thì trong và với đâu đã được để ở",
    "zh": """不 个 为什 么 了 什 什么 什麼 他 们 你 個 們 几 吗 呢 和 哪 哪裡 哪里 嗎 在 多少 她 它 幾 怎么 我 是 有 的
        誰 谁 这 這 那 麼""",
}
