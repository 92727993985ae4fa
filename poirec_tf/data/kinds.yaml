# Which words, in a place's category or name, tell its kind. An entry is KIND/SUBKIND.
#
#   words   Matched whole, whatever their case and accents, and with a plural s. A longer phrase hides the words
#           inside it. `~word` counts only if no other word does, and `=word` only as the whole text.
#           Chinese, Japanese, Korean and Thai words also match inside a longer word.
#   hours   When such a place is usually open, for places whose own hours are not known. Default: always.
#   stay    The minutes that a plan allows for a visit. Default: 45.
#
# Add words with the setting `places.kinds`. The words and figures were chosen by a language model.

home/home:
  words: >-
    home, =house, my house, our house, s house, =the house, private house, family house, guest room, =flat, my flat,
    s flat, =my place, s place, our place, s pad, my pad, crib, ~casa, mi casa, my casa, s casa, casa de familia,
    =private, homestead, townhouse, town house, townhome, bedroom, my room, s room, my bed, living room, ~chez,
    chez moi, chez nous, =maison, ma maison, domicile, hogar, domicilio, vivienda, minha casa, =lar, abitazione,
    zuhause, zu hause, daheim, =haus, wohnhaus, wohnung, thuis, =huis, woning, =hem, hemma, hjem, hjemme, koti, =dom,
    mieszkanie, domov, otthon, acasa, =ev, evim, ~rumah, rumahku, kediaman, =nha, nha rieng, bahay, =дом, дома, мой дом,
    квартира, =дім, σπιτι, منزل, =بيت, المنزل, البيت, خانه, =בית, דירה, घर, บ้านพัก, =บ้าน, 自宅, 実家, 我が家, =家, の家,
    =うち, 住宅, 住家, 我家, 家里, 家裡, =집, 우리집, 자택, 주택
home/building:
  words: >-
    residential, residence, apartment, apt, condo, condominium, housing, dorm, dormitory, residence hall, penthouse,
    trailer park, mobile home, assisted living, nursing home, retirement home, care home, fraternity, sorority,
    fraternity house, sorority house, appartement, immeuble, apartamento, departamento, residencia, residencial,
    condominio, appartamento, residenza, wohnheim, wohngebaude, apartman, konut, pangsapuri, kondominium, apartemen,
    perumahan, asrama, residensi, chung cu, жилои, общежитие, شقة, คอนโด, マンション, アパート, 団地, 公寓, 小区, 宿舍, 아파트, 기숙사

health/care:
  stay: 45
  words: >-
    hospital, clinic, medical, medicine, health, healthcare, health care, home health, doctor, doctor s office, dentist,
    dental, dds, dmd, emergency room, urgent care, pediatric, therapy, therapist, chiropractor, chiropractic,
    optometrist, psychiatrist, psychologist, counseling, rehab, rehabilitation, hospice, dialysis, fertility, maternity,
    planned parenthood, surgery, physician, radiology, cancer, acupuncture, dermatology, orthodontist, eye center,
    hopital, clinique, medecin, dentiste, clinica, medico, dentista, ospedale, krankenhaus, klinik, arzt, zahnarzt,
    ziekenhuis, hastane, hastanesi, rumah sakit, benh vien, больница, поликлиника, клиника, مستشفى, عيادة, अस्पताल,
    โรงพยาบาล, 病院, 医院, 歯科, クリニック, 诊所, 醫院, 병원,
    psychiatry, psychiatric, psychotherapy, oncology, gynecology, gynaecology, obstetrics, cardiology, dentistry,
    physiotherapy, abortion, addiction, suicide prevention, mental health, hiv, puskesmas, dokter, sairaala, sjukhus
health/pharmacy:
  hours: 08:00-22:00
  stay: 15
  words: >-
    pharmacy, drugstore, chemist, dispensary, cannabis, marijuana, walgreens, cvs, duane reade, rite aid, pharmacie,
    farmacia, apotheke, apotheek, eczane, apotek, farmasi, аптека, صيدلية, 薬局, 药店, 약국
worship/worship:
  hours: 06:00-21:00
  words: >-
    church, cathedral, chapel, basilica, parish, mosque, masjid, synagogue, temple, shrine, gurdwara, monastery,
    spiritual, religious, prayer, worship, kingdom hall, congregation, chabad, ministries, eglise, cathedrale, mosquee,
    iglesia, catedral, mezquita, templo, igreja, chiesa, duomo, kirche, moschee, kerk, cami, camii, kilise, gereja,
    surau, kuil, церковь, храм, мечеть, مسجد, كنيسة, בית כנסת, मंदिर, =วัด, 教会, 神社, 寺, 教堂, 教會, 교회, 성당, 사찰,
    tempat ibadah, rumah ibadah, musala, mushola, vihara, klenteng, pagoda, chua, nha tho, kirkko, kyrka, kirke, kosciol
worship/funeral:
  words: >-
    cemetery, funeral, funeral home, memorial home, crematorium, mortuary, cimetiere, cementerio, cemiterio, cimitero,
    friedhof, mezarlik, кладбище, 墓地, 霊園
intimate/lgbtq:
  words: gay, gay bar, gay club, lesbian, lgbt, lgbtq, queer, ゲイバー, 同志酒吧, 게이바
intimate/adult:
  words: >-
    strip club, stripclub, gentlemen s club, gentlemens club, cabaret, adult, sex, erotic, brothel, swinger, love hotel,
    lingerie, bordell, 風俗, ラブホテル
intimate/support:
  words: >-
    homeless, homeless shelter, women s shelter, food bank, soup kitchen, alcoholics anonymous, prison, jail,
    correctional, probation, bail bonds, pawn, pawn shop, immigration, political, campaign office, trade union,
    labor union, social service, welfare
intimate/gambling:
  words: casino, betting, betting shop, bookmaker, gambling, spielhalle, казино, パチンコ, 赌场

work/office:
  words: >-
    office, =work, workplace, my work, =job, hq, headquarters, coworking, coworking space, startup, ~inc, ~llc, ~ltd,
    ~corp, corporation, ~company, ~agency, ~associates, ~partners, ~group, ~media, ~productions, ~business,
    ~association, ~assn, dba,
    business center, ~professional, organization, conference room, meeting room, ~factory, ~warehouse, manufacturer,
    distribution center, industrial, design studio, tv station, radio station, publisher, military, military base,
    bureau, oficina, trabajo, escritorio, trabalho, ufficio, buro, arbeit, kantoor, ofis, kantor, pejabat, офис,
    работа, مكتب, オフィス, 会社, 職場, 公司, 办公, 회사, 사무실
education/school:
  words: >-
    school, college, university, campus, academy, ~institute, education, kindergarten, preschool, daycare, day care,
    classroom, student center, college library, college gym, college cafeteria, college theater, college auditorium,
    college football field, college stadium, medical school, ecole, lycee, universite, escuela, colegio, universidad,
    escola, universidade, scuola, universita, schule, universitat, okul, universitesi, sekolah, universiti,
    universitas, школа, университет, مدرسة, جامعة, โรงเรียน, 学校, 大学, 高校, 大學, 학교
transport/air:
  words: >-
    airport, airport lounge, airport terminal, travel lounge, terminal, ~gate, concourse, airline, airways, sky club,
    admirals club, presidents club, baggage claim, airtrain, heliport, ~international, =plane, aeroport, aeropuerto, aeroporto,
    flughafen, luchthaven, havalimani, bandara, lapangan terbang, аэропорт, مطار, สนามบิน, 空港, 机场, 機場, 공항
transport/transit:
  words: >-
    station, subway, ~metro, train, rail, railway, railroad, tram, bus, bus stop, ferry, platform, taxi, transit,
    ~path, ~junction, mta, lirr, amtrak, transport, transportation, =travel, general travel, moving target, bike share, ~port, gare,
    estacion, estacao, stazione, bahnhof, hauptbahnhof, haltestelle, istasyonu, stesen, stasiun, вокзал, станция, метро,
    محطة, สถานี, 駅, バス停, 车站, 地铁, 車站, 지하철, 정류장
transport/car:
  words: >-
    parking, ~garage, gas station, fuel, petrol, fuel station, service station, charging station, rest area,
    service area, toll, toll plaza, rental car, car rental, exxon, sunoco, lukoil, =shell, =hess, =bp, =mobil,
    gasolinera, tankstelle, parkplatz, estacionamiento, заправка, 駐車場, 停车场, 加油站, 주차장
area/road:
  words: >-
    ~road, ~street, ~st, ~avenue, ~ave, ~av, ~blvd, ~boulevard, ~rd, highway, freeway, expressway, parkway, turnpike,
    tunnel, ~bridge, intersection, ~exit, ~rue, ~calle, ~avenida, ~rua, ~strasse, ~jalan, ~улица, 道路, 交差点
area/district:
  words: >-
    neighborhood, neighbourhood, =city, ~town, ~village, ~borough, ~county, =state, =country, ~district, ~township,
    city of, ~heights, ~island, ~river, ~building, ~tower, ~quartier, ~barrio, ~bairro, ~ciudad, ~stadt, ~раион
lodging/hotel:
  hours: 09:00-22:00
  words: >-
    hotel, motel, hostel, ~inn, resort, lodging, ~suites, bed and breakfast, bed breakfast, guest house, guesthouse,
    vacation rental, hotel pool, marriott, hilton, sheraton, hyatt, westin, auberge, hostal, pousada, albergo, otel,
    гостиница, отель, فندق, โรงแรม, ホテル, 旅館, 酒店, 宾馆, 호텔
services/errand:
  hours: 08:00-19:00
  stay: 20
  words: >-
    bank, banking, atm, =chase, citibank, hsbc, credit union, currency exchange, financial, finance, insurance, legal,
    lawyer, law office, real estate, post office, usps, fedex, ups, laundry, laundromat, cleaners, dry cleaner, tailor,
    repair, repair shop, automotive, automotive shop, auto, car wash, dealership, ~storage, recycling, ~service,
    home service, home improvement service, contractor, veterinarian, animal hospital, animal shelter, travel agency,
    photography, banque, banco, banca, sparkasse, банк, 銀行, 银行, 郵便局, 은행
services/civic:
  hours: 08:00-17:00
  words: >-
    government, city hall, town hall, borough hall, courthouse, court house, police, police station, precinct,
    fire station, fire department, fdny, nypd, embassy, consulate, capitol, dmv, municipal, mairie, ayuntamiento,
    prefeitura, rathaus, 市役所, 区役所
services/beauty:
  hours: 09:00-20:00
  stay: 60
  words: >-
    salon, barber, barbershop, barber shop, hair, nail, spa, massage, tattoo, tanning, beauty, health and beauty,
    massage clinic, hot spring, sauna, coiffeur, peluqueria, friseur, kuafor, 美容, 温泉, 銭湯, 미용실

food/restaurant:
  hours: 11:00-23:00
  stay: 60
  words: >-
    restaurant, ~food, dining, bistro, brasserie, trattoria, osteria, taverna, steakhouse, steak house, steak, grill,
    grille, ~kitchen, cuisine, eatery, buffet, bbq, barbecue, seafood, sushi, sushi bar, oyster bar, ramen, noodle,
    noodle bar, noodle house, dim sum, dumpling, tapas, curry, ~thai, ~chinese, ~mexican, ~italian, ~indian, ~japanese,
    pasta, wok, pho, lobster, gastropub, home cooking, restaurante, ristorante, restoran, restauracja, gasthaus,
    gaststatte, lokanta, churrascaria, cantina, rumah makan, warung, nha hang, ресторан, مطعم, מסעדה, ร้านอาหาร,
    レストラン, 食堂, 料理, ラーメン, 寿司, 餐厅, 餐廳, 饭店, 식당, 레스토랑
food/quick:
  hours: 10:00-24:00
  stay: 30
  words: >-
    fast food, pizza, pizzeria, burger, ~joint, sandwich, sandwich shop, deli, delicatessen, taco, taqueria, burrito,
    falafel, kebab, hot dog, chicken, wings, salad, soup, snack, fries, chips shop, food truck, food court, food stand,
    food cart, street food, hawker, cafeteria, canteen, mcdonald, mcdonalds, wendy s, kfc, popeyes, chipotle,
    shake shack, white castle, five guys, quiznos, pret a manger, imbiss, lanchonete, столовая, ファストフード, 快餐, 小吃
food/diner:
  hours: 07:00-23:00
  words: diner, breakfast, brunch, pancake, waffle, ihop, luncheonette, mamak, kopitiam
food/cafe:
  hours: 07:00-20:00
  stay: 30
  words: >-
    cafe, caf, caffe, coffee, coffee shop, coffee house, coffeehouse, coffee bar, espresso, espresso bar, roasters, tea,
    tea room, tea house, tea shop, juice, juice bar, smoothie, bakery, bagel, bagel shop, donut, donut shop, doughnut,
    starbucks, dunkin, tim hortons, panera, pain quotidien, au bon pain, boulangerie, panaderia, padaria, backerei,
    kaffee, koffie, kahve, kopi, ca phe, кафе, кофеиня, مقهى, กาแฟ, カフェ, 喫茶, 珈琲, 咖啡, 카페, 커피
food/sweets:
  hours: 11:00-22:00
  stay: 20
  words: >-
    dessert, dessert shop, ice cream, ice cream shop, gelato, creamery, yogurt, yogurt shop, cupcake, cupcake shop, cake,
    pastry, pastry shop, pie shop, chocolate, candy, candy store, pinkberry, baskin robbins, patisserie, heladeria,
    gelateria, pasticceria, konditorei, スイーツ, 甜品
nightlife/bar:
  hours: 13:00-02:00
  stay: 75
  words: >-
    bar, pub, tavern, saloon, lounge, speakeasy, nightlife, cocktail, ~beer, beer garden, biergarten, ale house,
    alehouse, taproom, brewery, brewing, brewpub, winery, distillery, hookah, hotel bar, sports bar, kneipe, cerveceria,
    boteco, birreria, meyhane, бар, паб, 居酒屋, =バー, 酒吧, 술집
nightlife/club:
  hours: 20:00-04:00
  stay: 120
  words: >-
    nightclub, night club, ~club, dance club, disco, karaoke, discotheque, discoteca, boate, ночнои клуб, カラオケ, 夜店, 노래방
shop/grocery:
  hours: 07:00-22:00
  stay: 25
  words: >-
    grocery, grocery store, supermarket, convenience store, bodega, ~market, farmers market, butcher, liquor,
    liquor store, wine shop, ~wine, ~spirits, food drink shop, health food store, food and beverage retail, whole foods,
    trader joe, eleven, shoprite, pathmark, stop shop, costco, supermarche, epicerie, supermercado, mercado,
    supermercato, supermarkt, pasar, супермаркет, продукты, ตลาด, スーパー, コンビニ, 超市, 便利店, 마트, 편의점
shop/mall:
  hours: 10:00-21:00
  stay: 75
  words: >-
    mall, shopping, shopping center, shopping centre, shopping plaza, outlet, department store, macy s, bloomingdale s,
    centre commercial, centro comercial, centro commerciale, einkaufszentrum, avm, торговыи центр, ショッピング, 百貨店, 商场,
    购物中心, 백화점,
    pusat perbelanjaan, pusat belanja, pusat beli belah, trung tam thuong mai, winkelcentrum, kauppakeskus, kopcentrum,
    centrum handlowe, alisveris merkezi
shop/store:
  hours: 10:00-20:00
  stay: 30
  words: >-
    ~shop, ~shoppe, store, retail, boutique, bookstore, bookshop, books, barnes noble, newsstand, florist, hardware,
    furniture, clothing, apparel, shoes, jewelry, jewelers, electronics, toys, comics, ~records, antique, thrift,
    flea market, garden center, office supply, office supplies, office depot, home store, home depot, home goods,
    home decor, home garden, home and garden, home improvement, home furnishing, home appliance, sporting goods,
    =target, walmart, ikea, best buy, staples, sephora, gamestop, magasin, librairie, tienda, libreria, loja, negozio,
    laden, winkel, magaza, toko, kedai, магазин, متجر, 書店, 商店, 书店, 서점
culture/museum:
  hours: 10:00-18:00
  stay: 90
  words: >-
    museum, gallery, exhibit, exhibition, planetarium, cultural, culture, ~art, musee, galerie, museo, museu, galeria,
    muze, muzesi, muzium, музеи, галерея, متحف, พิพิธภัณฑ์, 博物館, 美術館, 博物馆, 美术馆, 박물관, 미술관,
    budaya
culture/landmark:
  hours: 08:00-22:00
  stay: 30
  words: >-
    monument, landmark, ~memorial, historic, ~statue, sculpture, public art, ~castle, ~palace, lighthouse, observatory,
    observation deck, attraction, sightseeing, monumento, castillo, castello, schloss, denkmal, памятник, 史跡, 景点,
    tempat wisata, objek wisata, monumen, candi
culture/library:
  hours: 09:00-19:00
  words: library, bibliotheque, biblioteca, bibliothek, kutuphane, perpustakaan, библиотека, 図書館, 图书馆, 도서관
entertainment/stage:
  hours: 17:00-24:00
  stay: 120
  words: >-
    theater, theatre, playhouse, opera, opera house, concert, concert hall, music venue, music hall, performing arts,
    comedy, comedy club, jazz, jazz club, rock club, ballroom, auditorium, amphitheater, circus, teatro, tiyatro, театр,
    劇場, ライブハウス, 剧院
entertainment/cinema:
  hours: 11:00-24:00
  stay: 130
  words: >-
    cinema, movie, movie theater, multiplex, imax, amc, loews, cine, kino, sinema, bioskop, кинотеатр, 映画館, 电影院, 영화관
entertainment/games:
  hours: 11:00-23:00
  stay: 75
  words: >-
    ~entertainment, arcade, bowling, ~lanes, billiards, pool hall, escape room, gaming cafe, internet cafe, play area,
    mini golf, ゲームセンター
entertainment/attraction:
  hours: 09:00-18:00
  stay: 120
  words: >-
    zoo, aquarium, theme park, amusement, amusement park, water park, ~fair, zoologico, acuario, зоопарк, 動物園, 水族館, 遊園地,
    动物园,
    taman hiburan, taman rekreasi, taman tema, kebun binatang, parc d attractions, parque de atracciones,
    parque de diversiones, parque de diversoes, freizeitpark, pretpark, tierpark
entertainment/event:
  hours: 10:00-23:00
  stay: 120
  words: >-
    stadium, arena, ballpark, racetrack, convention, convention center, event space, community center, wedding hall,
    festival, stade, estadio, stadio, stadion, стадион, スタジアム, 体育场
sport/gym:
  hours: 06:00-22:00
  stay: 70
  words: >-
    gym, fitness, health club, sports club, yoga, pilates, crossfit, dance studio, martial arts, boxing, climbing, ymca,
    equinox, gimnasio, palestra, fitnessstudio, спортзал, фитнес, ジム, 健身, 헬스
sport/ground:
  hours: 07:00-22:00
  stay: 75
  words: >-
    ~sport, athletic, ~pool, swimming, tennis, golf, country club, soccer, football, baseball, basketball, volleyball,
    badminton, hockey, skating, rink, skate park, ski, ski area, piscine, piscina, schwimmbad, 体育館
outdoors/park:
  hours: 06:00-21:00
  words: >-
    ~park, ~garden, botanical, playground, dog run, ~field, ~outdoor, recreation, ~parc, ~jardin, ~parque, ~parco,
    ~giardino, ~garten, ~parki, ~парк, حديقة, สวน, 公園, 公园, 공원,
    ~taman, cong vien, ~puisto
outdoors/nature:
  hours: 06:00-20:00
  stay: 75
  words: >-
    ~beach, ~lake, ~mountain, trail, hiking, forest, nature, preserve, waterfall, campground, scenic, lookout, overlook,
    ~harbor, marina, ~pier, boardwalk, promenade, ~plage, ~playa, ~praia, ~spiaggia, ~strand, ~pantai, пляж, 海岸, 海滩, 해변,
    cagar alam, suaka margasatwa, taman nasional, air terjun, hutan, ~danau, ~gunung, reserva natural,
    reserve naturelle, riserva naturale, naturschutzgebiet, cascada, cachoeira
outdoors/square:
  hours: 06:00-24:00
  stay: 20
  words: ~plaza, ~square, ~fountain, ~piazza, ~platz, ~praca, ~meydani, ~площадь, 広場, 广场
